"""One picture as every source gives it: upright, at its full depth, with its transparency apart."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from wgan.config.schema import MAX_CHANNELS, PHOTO_CHANNELS


class Picture(NamedTuple):
    values: np.ndarray  # H×W×C
    alpha: np.ndarray | None = None  # H×W×1

    @property
    def kind(self) -> str:
        """Return "bytes" for uint8, which needs no range, or else "floats" or "integers"."""
        if self.values.dtype == np.uint8:
            return "bytes"
        return "floats" if self.values.dtype.kind == "f" else "integers"


def of_array(array: np.ndarray, requested: int | None = None) -> Picture:
    """Read an array H×W, H×W×C or C×H×W. `requested` is `data.channels`.

    An array does not say what its channels are. So only a user who asks for grey or colour makes
    the last of 2 or 4 channels transparency.
    """
    if array.ndim not in (2, 3) or not array.size:
        raise ValueError(f"its shape is {array.shape}, and not H×W, H×W×C or C×H×W")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"it holds {array.dtype}, and not integers or floats")
    array = channels_last(array)
    return of_channels(array, requested in PHOTO_CHANNELS and array.shape[2] in (2, 4))


def channels_last(array: np.ndarray) -> np.ndarray:
    """Return an image as H×W×C. Its channels are the smaller end axis, or the last on a tie."""
    is_first = array.ndim == 3 and array.shape[0] < array.shape[2]
    return array.transpose(1, 2, 0) if is_first else np.atleast_3d(array)


def of_channels(array: np.ndarray, ends_in_alpha: bool, orientation: int = 1) -> Picture:
    """Read an array H×W or H×W×C, and turn it upright by its EXIF orientation."""
    array = np.atleast_3d(array * np.uint8(255) if array.dtype == bool else array)
    if array.shape[2] - ends_in_alpha > MAX_CHANNELS:
        raise ValueError(f"it has {array.shape[2]} channels, and the limit is {MAX_CHANNELS}")
    array = array.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else array
    array = array[:, ::-1] if orientation in (2, 3, 6, 7) else array
    array = array[::-1] if orientation in (3, 4, 7, 8) else array
    return Picture(array[..., :-1], array[..., -1:]) if ends_in_alpha else Picture(array)


def of_image(image: Image.Image) -> Picture:
    if is_deep(image):
        return of_channels(np.asarray(image), False, orientation_of(image))
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    transparent = image.has_transparency_data
    array = np.asarray(image.convert(f"{mode}A" if transparent else mode))
    if image.mode in ("P", "PA") and (array[..., :2] == array[..., 2:3]).all():
        array = array[..., 2:]  # a palette of greys
    return of_channels(array, transparent, orientation_of(image))


def is_deep(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def orientation_of(image: Image.Image) -> int:
    # Not `exif_transpose`, which rewrites all the metadata and fails on any oddity in it.
    with suppress(Exception):  # no orientation, or none that any viewer could read
        return image.getexif()[ExifTags.Base.Orientation]
    return 1
