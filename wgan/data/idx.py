"""The IDX files of MNIST and Fashion-MNIST: finding, checking and reading them."""

import gzip
import hashlib
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wgan.errors import UserError

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


@dataclass(frozen=True)
class IdxSet:
    """A published set. `checksums` are the MD5s of `FILES` uncompressed, so any gzip will do."""

    title: str
    torchvision_name: str
    classes: tuple[str, ...]
    checksums: tuple[str, ...]


SETS = {
    "mnist": IdxSet(
        "MNIST",
        "MNIST",
        tuple("0123456789"),
        (
            "6bbc9ace898e44ae57da46a324031adb",
            "a25bea736e30d166cdddb491f175f624",
            "2646ac647ad5339dbf082846283269ea",
            "27ae3e4e09519cfbb04c329615203637",
        ),
    ),
    "fashion_mnist": IdxSet(
        "Fashion-MNIST",
        "FashionMNIST",
        (
            "top",
            "trouser",
            "pullover",
            "dress",
            "coat",
            "sandal",
            "shirt",
            "sneaker",
            "bag",
            "boot",
        ),
        (
            "f4a8712d7a061bf5bd6d2ca38dc4d50a",
            "9018921c3c673c538a1fc5bad174d6f9",
            "8181f5470baa50b63fa0f6fddb340f0a",
            "15d484375f8d13e6eb1aabb0c3f46965",
        ),
    ),
}


def read_set(kind: IdxSet, root: Path) -> list[np.ndarray]:
    """The arrays of `FILES`, from `root` itself or from torchvision's layout below it."""
    places = (root / kind.torchvision_name / "raw", root / "raw", root)
    folder = next((p for p in places if any(find(p, name) for name in FILES)), None)
    if folder is None:
        raise UserError(
            f"data.root: no {kind.title} in {root}. It must hold {kind.torchvision_name}/raw/, "
            f"or the four IDX files themselves ({FILES[0]} and the others, gzipped or not)."
        )
    return [_read(kind, folder, name, md5) for name, md5 in zip(FILES, kind.checksums, strict=True)]


def find(folder: Path, name: str) -> Path | None:
    """The file `name` in `folder`, gzipped or not."""
    # Some unpackers and mirrors write "images.idx3" for "images-idx3".
    spellings = (name, f"{name}.gz", name.replace("-idx", ".idx"))
    return next((folder / s for s in spellings if (folder / s).is_file()), None)


def _read(kind: IdxSet, folder: Path, name: str, checksum: str) -> np.ndarray:
    path = find(folder, name)
    if path is None:
        raise UserError(f"{folder / name} is missing. {kind.title} has four IDX files: add it.")
    advice = "Replace it with a fresh copy (in the cache: delete it)."
    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        try:
            content = gzip.decompress(content)
        except (EOFError, OSError, zlib.error) as error:
            raise UserError(f"{path} is truncated or damaged ({error}). {advice}") from None
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != checksum:
        raise UserError(
            f"{path} is truncated, or is not {kind.title}'s {name}: the checksum differs. {advice}"
        )
    dimensions = content[3]
    shape = struct.unpack_from(f">{dimensions}I", content, 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape).copy()
