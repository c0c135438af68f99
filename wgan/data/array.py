"""`data=array`: a .npy file, or a .npz with `images` and optionally `labels`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wgan import UserError
from wgan.config.schema import DataConfig
from wgan.data.cache import cached
from wgan.data.dataset import DataInfo, Dataset
from wgan.data.source import Item, Source, stamp

CHUNK_BYTES = 2**24


def load(config: DataConfig, like: DataInfo | None) -> Dataset:
    path = Path(str(config.root)).resolve()
    if not path.is_file():
        raise UserError(f"data.root: {path} is not a file. Give a .npy or a .npz.")
    return cached(
        Source(f"array {path}", str(path), stamp(path), partial(_items, path)), config, like
    )


def _items(path: Path) -> Iterator[Item]:
    images, labels = _open(path)
    sides = sorted(images.shape[1:])
    if images.ndim not in (3, 4) or not len(images) or sides[-2] <= 4 or sides[:-2] > [4]:
        raise UserError(
            f"{path} has the shape {images.shape}. Images must be N×H×W, N×H×W×C or N×C×H×W, "
            "with 1 to 4 channels and sides above 4. Reshape the array."
        )
    if labels is not None and len(np.atleast_1d(labels)) != len(images):
        raise UserError(f"{path} has {len(images):,} images, but labels of shape {labels.shape}.")
    step = max(1, CHUNK_BYTES // images[0].nbytes)
    for start in range(0, len(images), step):
        if isinstance(images, np.memmap):  # mapping again frees the pages read so far
            images, _ = _open(path)
        for i in range(start, min(start + step, len(images))):
            yield Item(
                f"image {i}", partial(np.array, images[i]), None if labels is None else labels[i]
            )


def _open(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    try:
        found = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(found, np.ndarray):
            return found, None
        with found:
            name = found.files[0] if len(found.files) == 1 else "images"
            if name not in found:
                raise UserError(
                    f"{path} holds {', '.join(found.files) or 'nothing'}, and no `images`. Save "
                    "it as numpy.savez(path, images=..., labels=...)."
                )
            return found[name], _labels(path, found)
    except (UserError, MemoryError, PermissionError):
        raise
    except Exception as error:  # on a damaged file, NumPy and zipfile raise many kinds
        raise UserError(
            f"{path} is not a whole array of numbers ({str(error).partition('. ')[0]}). If it is "
            "damaged, copy it again. Pickles are not read: stack the images, and write them with "
            "numpy.save."
        ) from None


def _labels(path: Path, archive: Any) -> np.ndarray | None:
    try:
        labels = archive.get("labels")
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        raise UserError(
            f"the labels in {path} are Python objects, and pickles are not read. "
            "Save them as labels.astype(int) or labels.astype(str)."
        ) from None
    if labels is not None and labels.ndim == 2 and labels.shape[1] > 1:
        one_hot = ((labels == 1).sum(1) == 1).all() and ((labels == 0) | (labels == 1)).all()
        return labels.argmax(1) if one_hot else labels
    return labels
