"""`data=cifar10`: torchvision's CIFAR-10, from `data.root`, the cache or a download."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from wgan import UserError
from wgan.config.schema import DataConfig
from wgan.data.cache import cached
from wgan.data.dataset import DataInfo, Dataset
from wgan.data.download import Unreachable, download
from wgan.data.picture import of_array
from wgan.data.source import Item, Source
from wgan.system.files import cache_folder, locked, writing


def load(config: DataConfig, like: DataInfo | None) -> Dataset:
    from torchvision.datasets import CIFAR10  # slow to import

    root = cache_folder() if config.root is None else Path(config.root)
    root = root.parent if root.name in (CIFAR10.base_folder, CIFAR10.filename) else root
    archive, unpacked = root / CIFAR10.filename, root / CIFAR10.base_folder
    advice = f"Set data.root to a folder that holds {CIFAR10.base_folder}/ or {archive.name}"
    if config.root is None and not unpacked.exists():
        try:
            if not config.download and not archive.exists():
                raise Unreachable("data.download is false")
            download([CIFAR10.url], archive, CIFAR10.tgz_md5)
        except Unreachable as cause:
            raise UserError(f"CIFAR-10 is not in {root} ({cause}). {advice}.") from None
    try:
        if archive.exists() and not unpacked.exists():
            _unpack(archive, unpacked, CIFAR10.tgz_md5)
        # torchvision checks each batch against the published checksum before unpickling it.
        parts = [CIFAR10(root, train) for train in (True, False)]
    except RuntimeError:
        raise UserError(
            f"{root} holds no whole CIFAR-10. {advice}, or for image files use data=folder."
        ) from None

    def through_cache(part: Any) -> Dataset:
        def items() -> list[Item]:
            pairs = enumerate(part.targets)
            return [Item(f"image {i}", partial(of_array, part.data[i]), y) for i, y in pairs]

        checksums = part.train_list if part.train else part.test_list
        return cached(Source("CIFAR-10", checksums, checksums, items, part.classes), config, like)

    train, test = map(through_cache, parts)
    return replace(train, held_out=test.images, held_out_labels=test.labels)


def _unpack(archive: Path, unpacked: Path, md5: str) -> None:
    """Unpack the archive once and atomically, since other nodes may be reading the folder."""
    from torchvision.datasets import utils

    with locked(archive.parent):
        if not unpacked.exists() and utils.check_integrity(archive, md5):
            with writing(unpacked), tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
                utils.extract_archive(archive, scratch)
                Path(scratch, unpacked.name).rename(unpacked)
