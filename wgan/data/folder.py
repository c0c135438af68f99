"""A folder of images, decoded once into a memory-mapped cache."""

import hashlib
import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from PIL import UnidentifiedImageError
from tqdm import tqdm

from wgan.config.schema import Data
from wgan.data.dataset import DataInfo, Dataset
from wgan.data.decode import MAX_PIXELS, decode, too_large
from wgan.data.scan import left_out, scan
from wgan.errors import UserError
from wgan.files import cache_folder, replace, replacing, writing
from wgan.machine import usable_cores

DECODER_VERSION = 1  # raise it when `decode` gives other pixels, to renew every cache


def load_folder(config: Data) -> Dataset:
    assert config.root is not None
    root = Path(config.root).resolve()
    listing = scan(root)
    images, index = _cached(root, listing.paths, config.size, config.channels)

    notes = []
    corrupt = dict(index["corrupt"])
    if corrupt:
        files = _lines([f"{listing.paths[i]}: {cause}" for i, cause in corrupt.items()])
        if images is None or not config.skip_corrupt:
            raise UserError(
                f"{len(corrupt)} of {len(listing.paths)} images cannot be read:{files}\n"
                "Mend or remove them, or go on without them: data.skip_corrupt=true."
            )
        notes.append(f"WARNING: skipped {len(corrupt)} unreadable images:{files}")
    if listing.unsupported:
        notes.append(f"WARNING: {left_out(listing.unsupported)}")
    assert images is not None

    folders = [name for i, name in enumerate(listing.classes) if i not in corrupt]
    classes = () if None in folders else tuple(sorted({name for name in folders if name}))
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
    labels = np.array([numbers[name] for name in folders], np.int64) if classes else None
    if classes:
        notes.append(f"Classes, from 0: {', '.join(classes)}")
    fingerprint = _digest([index["pixels"], None if labels is None else labels.tolist()])
    description = f"folder {root}, {len(images):,} images"
    info = DataInfo("folder", description, fingerprint, config.channels, config.size, classes)
    return Dataset(info, images, labels, notes=tuple(notes))


def _cached(
    root: Path, paths: list[Path], size: int, channels: int
) -> tuple[np.ndarray | None, dict[str, Any]]:
    """The readable images (None if there is none), and what their decoding found."""
    entry = cache_folder() / "folders" / _digest([str(root), size, channels])[:24]
    pixels, index_file = entry / "pixels.u8", entry / "index.json"
    files = _digest([DECODER_VERSION, *map(_stamp, paths)])
    with writing(entry):
        entry.mkdir(parents=True, exist_ok=True)
        lock = FileLock(entry / ".lock").acquire()
    with lock:
        try:
            index = json.loads(index_file.read_bytes())
            fresh = index["files"] == files and index["bytes"] == pixels.stat().st_size
        except (OSError, ValueError):
            fresh = False
        if not fresh:
            index_file.unlink(missing_ok=True)
            index = {"files": files, **_decode_all(paths, size, channels, pixels)}
            replace(index_file, json.dumps(index).encode())
        if index["bytes"] == 0:
            return None, index
        # Copy-on-write, only because torch wants its arrays writable.
        return np.memmap(pixels, np.uint8, "c").reshape(-1, channels, size, size), index


def _stamp(path: Path) -> list[Any]:
    """What changes when a file does. The ctime also shows a copy that kept the old mtime."""
    try:
        stat = path.stat()
    except OSError:  # a dead link, which the decoder reports
        return [str(path)]
    return [str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def _decode_all(paths: list[Path], size: int, channels: int, out: Path) -> dict[str, Any]:
    if huge := [str(path) for path in paths if too_large(path)]:
        raise UserError(
            f"these have more than {MAX_PIXELS:,} pixels, the limit:{_lines(huge)}\n"
            "Shrink or remove them."
        )
    digest, corrupt = hashlib.sha256(), []
    results = _in_parallel(paths, size, channels)
    bar = tqdm(results, "Decoding", len(paths), unit="image", delay=0.5, disable=None)
    if bar.disable:  # no terminal
        print(f"Decoding {len(paths):,} images", file=sys.stderr)
    with replacing(out) as file:
        for i, result in enumerate(bar):
            if isinstance(result, str):
                corrupt.append((i, result))
            else:
                file.write(result)
                digest.update(result)
        return {"bytes": file.tell(), "pixels": digest.hexdigest(), "corrupt": corrupt}


def _in_parallel(paths: list[Path], size: int, channels: int) -> Iterator[bytes | str]:
    """Each file's pixels, or why it has none. Pillow lets go of the GIL while it works."""

    def attempt(path: Path) -> bytes | str:
        try:
            return decode(path, size, channels).tobytes()
        except UnidentifiedImageError:
            return "not a PNG, JPEG, WebP, BMP or TIFF image"
        except MemoryError:
            raise
        except Exception as error:  # Pillow's decoders raise many kinds
            return getattr(error, "strerror", None) or str(error)

    with ThreadPoolExecutor(usable_cores()) as pool:
        for start in range(0, len(paths), 1024):  # bounds the results that wait to be written
            yield from pool.map(attempt, paths[start : start + 1024])


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _lines(items: list[str]) -> str:
    return "".join(f"\n  {item}" for item in items)
