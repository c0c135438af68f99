"""`data=dataset`: any map-style Dataset, such as torchvision's and Hugging Face's."""

from collections.abc import Iterator, Mapping, Sized
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from wgan import UserError
from wgan.config import classes
from wgan.config.schema import DataConfig
from wgan.data.cache import cached
from wgan.data.dataset import DataInfo, Dataset
from wgan.data.source import Item, Source
from wgan.system.seeding import globals_restored, seed_globals


def keywords_for(config: DataConfig) -> dict[str, Any]:
    offered = {"download": config.download, "size": config.size, "channels": config.channels}
    return offered | ({"root": config.root} if config.root else {}) | (config.model_extra or {})


def load(config: DataConfig, like: DataInfo | None) -> Dataset:
    """Load a Dataset. There is no way to tell whether it has changed, so each new run reads it."""
    target = str(config.target)
    make = classes.find("data", target)
    names: list[str] = []

    def items() -> Iterator[Item]:
        seed_globals(0)  # a random split or transform gives the same pictures every time
        try:
            dataset: Any = classes.construct("data", make, keywords_for(config))
        except (OSError, RuntimeError) as error:
            raise UserError(f"data._target_: {target} cannot be built: {error}") from None
        if not (isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")):
            raise UserError(
                f"data._target_: {target} must give a Dataset with __len__ and __getitem__, "
                f"not a {type(dataset).__name__}."
            )
        if isinstance(dataset, Mapping):
            raise UserError(
                f"data._target_: {target} gives the splits {list(dataset)}. Choose one."
            )
        label = getattr(dataset, "features", None)
        label = label.get("label") if isinstance(label, Mapping) else None
        given = getattr(label, "names", getattr(dataset, "classes", None))
        if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
            names[:] = given
        return (_item(dataset, i) for i in range(len(dataset)))

    identity = [target, classes.accepted(make, keywords_for(config))]
    with globals_restored():
        return cached(Source(f"dataset {target}", identity, None, items, names), config, like)


def _item(dataset: Any, index: int) -> Item:
    """Read one item. This happens on the calling thread, since a Dataset may not be thread-safe."""
    try:
        image, label = dataset[index], None
        if isinstance(image, Mapping):
            if "image" not in image:
                raise UserError(
                    f"the Dataset's dicts have {list(image)}, and need the key `image`."
                )
            image, label = image["image"], image.get("label")
        elif isinstance(image, tuple | list):
            image, label = image[0], image[1] if len(image) > 1 else None
        if isinstance(image, Tensor):
            image = image.detach().cpu()
            image = (image.double() if image.is_floating_point() else image).numpy()
        if not isinstance(image, Image.Image | np.ndarray):
            raise UserError(
                f"item {index} of the Dataset is a {type(image).__name__}. It must be a PIL image, "
                "an array or a tensor: alone, with its label, or in a dict as `image`."
            )
        picture = image.copy()  # the Dataset may reuse its buffer for the next item
        return Item(f"item {index}", lambda: picture, label)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # the cache lists this item as unreadable
        return Item(f"item {index}", partial(_raise, error), None)


def _raise(error: Exception) -> np.ndarray:
    raise error
