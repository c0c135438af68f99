"""MNIST and Fashion-MNIST: from `data.root`, the cache, a download, or the shipped subset."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from wgan.config.schema import Data
from wgan.data.dataset import DataInfo, Dataset
from wgan.data.download import Unreachable, download
from wgan.data.idx import FILES, SETS, find, read_set
from wgan.errors import UserError
from wgan.files import cache_folder

SUBSET = "mnist_subset"
SUBSET_FILE = Path(__file__).parent.parent / "assets" / "mnist_subset.npz"
SUBSET_KEYS = ("train_images", "train_labels", "test_images", "test_labels")


def load_published(config: Data) -> Dataset:
    kind = SETS[config.name]
    root = cache_folder() if config.root is None else Path(config.root)
    raw = root / kind.torchvision_name / "raw"
    if config.root is None and not all(find(raw, name) for name in FILES):
        try:
            if not config.download:
                raise Unreachable("data.download is false")
            download(kind, raw)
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
