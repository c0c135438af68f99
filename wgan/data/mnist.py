"""MNIST and Fashion-MNIST: IDX files from `data.root`, the cache or a download, or the subset."""

import gzip
import hashlib
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from wgan import UserError
from wgan.config.schema import DataConfig
from wgan.data.dataset import DataInfo, Dataset
from wgan.data.download import Unreachable, download
from wgan.system.files import cache_folder

SUBSET = "mnist_subset"
SUBSET_FILE = Path(__file__).parent.parent / "assets" / "mnist_subset.npz"
SUBSET_KEYS = ("train_images", "train_labels", "test_images", "test_labels")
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
            *("top", "trouser", "pullover", "dress", "coat"),
            *("sandal", "shirt", "sneaker", "bag", "boot"),
        ),
        (
            "f4a8712d7a061bf5bd6d2ca38dc4d50a",
            "9018921c3c673c538a1fc5bad174d6f9",
            "8181f5470baa50b63fa0f6fddb340f0a",
            "15d484375f8d13e6eb1aabb0c3f46965",
        ),
    ),
}


def load(config: DataConfig, like: DataInfo | None) -> Dataset:
    """Load the set. A run that began on the shipped subset stays on the subset."""
    kind = SETS[config.name]
    if config.root is None and like is not None and like.source == SUBSET:
        return load_subset()
    root = cache_folder() if config.root is None else Path(config.root)
    raw = root / kind.torchvision_name / "raw"
    if config.root is None and not all(find(raw, name) for name in FILES):
        try:
            if not config.download:
                raise Unreachable("data.download is false")
            _download(kind, raw)
        except Unreachable as cause:
            problem = f"{kind.title} is not in {root} and was not downloaded ({cause})"
            if config.name != "mnist":
                raise UserError(f"{problem}. Set data.root to a folder of its IDX files.") from None
            note = f"WARNING: {problem}. Using the subset; set data.root for all of MNIST."
            return replace(load_subset(), notes=(note,))
    return _dataset(config.name, kind.title, kind.classes, read_set(kind, root))


def load_subset() -> Dataset:
    with np.load(SUBSET_FILE) as file:
        arrays = [file[key] for key in SUBSET_KEYS]
    return _dataset(SUBSET, "the MNIST subset shipped with wgan", SETS["mnist"].classes, arrays)


def _dataset(
    source: str, title: str, classes: tuple[str, ...], arrays: Sequence[np.ndarray]
) -> Dataset:
    images, labels, test_images, test_labels = arrays
    digest = hashlib.sha256(images.data)
    digest.update(labels.data)
    info = DataInfo(source, f"{title}, {len(images):,} images", digest.hexdigest(), 1, 28, classes)
    return Dataset(
        info,
        images.reshape(-1, 1, 28, 28),
        labels.astype(np.int64),
        test_images.reshape(-1, 1, 28, 28),
        test_labels.astype(np.int64),
    )


def _download(kind: IdxSet, folder: Path) -> None:
    """Download the files from torchvision's mirrors, and verify them by its checksums."""
    import torchvision  # slow to import, and needed only here

    source = getattr(torchvision.datasets, kind.torchvision_name)
    for name, md5 in source.resources:
        if not find(folder, name.removesuffix(".gz")):
            download([mirror + name for mirror in source.mirrors], folder / name, md5)


def read_set(kind: IdxSet, root: Path) -> list[np.ndarray]:
    """Read the arrays of `FILES` from `root` itself, or from torchvision's layout below it."""
    places = (root / kind.torchvision_name / "raw", root / "raw", root)
    folder = next((p for p in places if any(find(p, name) for name in FILES)), None)
    if folder is None:
        raise UserError(
            f"data.root: no {kind.title} in {root}. It must hold {kind.torchvision_name}/raw/, "
            f"or the four IDX files themselves ({FILES[0]} and the others, gzipped or not)."
        )
    return [_read(kind, folder, name, md5) for name, md5 in zip(FILES, kind.checksums, strict=True)]


def find(folder: Path, name: str) -> Path | None:
    """Find the file `name` in `folder`, gzipped or not."""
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
