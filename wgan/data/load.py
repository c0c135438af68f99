"""Loads the source that `data.name` names, with its held-out images."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from wgan import UserError
from wgan.config.schema import DataConfig
from wgan.data import array, cifar10, folder, mnist, torch_dataset
from wgan.data.cache import cached, held_out
from wgan.data.dataset import DataInfo, Dataset, reader_of
from wgan.data.source import Source

MIN_HELD_OUT = 4  # precision and recall look at the third neighbour
PUBLISHED = {"mnist": mnist.load, "fashion_mnist": mnist.load, "cifar10": cifar10.load}
# Each opens the user's pictures at a config's `root`, for a version of the reader.
SOURCES: dict[str, Callable[[DataConfig, int], AbstractContextManager[Source]]] = {
    "folder": folder.opened,
    "array": array.opened,
    "dataset": torch_dataset.opened,
}


class HeldOutError(UserError):
    """The pictures of `data.test_root` cannot be used."""


def load_data(config: DataConfig, like: DataInfo | None = None) -> Dataset:
    """Load the images that `config` names. `like` is what an earlier start or rank 0 has loaded."""
    if config.name in PUBLISHED:
        return PUBLISHED[config.name](config, like)
    _require_apart(config)
    opened, reader = SOURCES[config.name], reader_of(like)
    with opened(config, reader) as source:
        data = cached(source, config, like)
    try:
        if config.test_root is None:
            return _with_held_out(data, source.test(), config) if source.test else data
        with opened(config.replace(root=config.test_root), reader) as other:
            return _with_held_out(data, other.test() if other.test else other, config)
    except UserError as error:
        if config.test_root is None:  # the user has not asked for the file's test images
            return replace(data, notes=(*data.notes, f"WARNING: nothing is held out: {error}"))
        cause = str(error).removeprefix("data.root: ")
        raise HeldOutError(f"data.test_root: {cause} Or do without: data.test_root=null.") from None


def _with_held_out(data: Dataset, source: Source, config: DataConfig) -> Dataset:
    images, notes = held_out(source, config, data)
    if len(images) < MIN_HELD_OUT:
        raise UserError(f"the scores need {MIN_HELD_OUT} held-out images, not {len(images)}.")
    return replace(data, held_out=images, notes=(*data.notes, *notes))


def _require_apart(config: DataConfig) -> None:
    if config.root and config.test_root:
        train, test = Path(config.root).resolve(), Path(config.test_root).resolve()
        if test.is_relative_to(train) or train.is_relative_to(test):
            raise HeldOutError(
                f"data.test_root ({test}) and data.root ({train}) overlap, so the held-out "
                "pictures would be trained on. Keep them side by side, as in pictures/train and "
                "pictures/test. A .npz's x_test needs no data.test_root."
            )
