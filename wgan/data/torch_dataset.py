"""`data=dataset`: any map-style Dataset, such as torchvision's and Hugging Face's."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from wgan import UserError
from wgan.config import classes
from wgan.config.schema import DataConfig
from wgan.data.picture import Picture, of_array, of_image
from wgan.data.source import Item, Source
from wgan.system.seeding import globals_restored, seed_globals

IMAGE_KEYS, LABEL_KEYS = ("image", "img", "pixel_values"), ("label", "labels")


def keywords_for(config: DataConfig) -> dict[str, Any]:
    offered = {"download": config.download, "size": config.size, "channels": config.channels or 3}
    return offered | ({"root": config.root} if config.root else {}) | (config.model_extra or {})


@contextmanager
def opened(config: DataConfig, reader: int) -> Iterator[Source]:
    """Open a Dataset. There is no way to tell whether it has changed, so each new run reads it."""
    target = str(config.target)
    make = classes.find("data", target)
    names: list[str] = []
    label_keys = LABEL_KEYS if reader > 2 else LABEL_KEYS[:1]
    if config.test_root and not classes.accepts(make, "root"):
        raise UserError(f"data.test_root is passed as `root`, which {target} does not take.")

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
        label = _first(label, label_keys) if isinstance(label, Mapping) else None
        given = getattr(label, "names", getattr(dataset, "classes", None))
        if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
            names[:] = given
        return (_item(dataset, i, label_keys, config.channels) for i in range(len(dataset)))

    identity = [target, classes.accepted(make, keywords_for(config))]
    with globals_restored():
        yield Source(f"dataset {target}", identity, None, items, names)


def _first(values: Mapping[str, Any], keys: Sequence[str]) -> Any:
    return next((values[key] for key in keys if key in values), None)


def _item(dataset: Any, index: int, label_keys: Sequence[str], requested: int | None) -> Item:
    """Read one item. This happens on the calling thread, since a Dataset may not be thread-safe."""
    try:
        image, label = dataset[index], None
        if isinstance(image, Mapping):
            if "image" not in image and sum(key in image for key in IMAGE_KEYS) != 1:
                raise UserError(
                    f"the Dataset's dicts have {list(image)}, and it is not clear which is the "
                    "picture. Give it the key `image`."
                )
            image, label = _first(image, IMAGE_KEYS), _first(image, label_keys)
            image = np.array(image) if isinstance(image, list) else image  # from Hugging Face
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
        if isinstance(picture, Image.Image):
            return Item(f"item {index}", partial(of_image, picture), label)
        return Item(f"item {index}", partial(of_array, picture, requested), label)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # the cache lists this item as unreadable
        return Item(f"item {index}", partial(_raise, error), None)


def _raise(error: Exception) -> Picture:
    raise error
