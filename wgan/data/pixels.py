"""Converts one picture to the pixels that a run trains on: C×H×W, of 8 or 16 bits."""

import numpy as np
from PIL import Image, ImageOps

from wgan.data.picture import Picture
from wgan.data.plan import Plan
from wgan.data.ranges import Ranges
from wgan.data.survey import opaque_value

LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)  # as in Pillow


def pixels_of(picture: Picture, plan: Plan) -> np.ndarray:
    """Scale, convert and resize a picture. 16 bits stay floats in [0, 1] until the end."""
    levels = _levels(picture.values, plan.ranges.get(picture.kind, ((0, 255),)), plan.bits)
    alpha = None
    if picture.alpha is not None:
        alpha = _levels(picture.alpha, ((0, opaque_value(picture.alpha)),), plan.bits)
        levels = levels if plan.opaque else _on_white(levels, alpha)
    if levels.shape[2] > plan.bands:
        levels = _grey(levels)
    pixels = np.empty((plan.channels, *plan.size), levels.dtype)
    pixels[: plan.bands] = _fitted(levels, plan.size)  # grey fills all three colours
    if plan.opaque:
        pixels[-1:] = (255 if plan.bits == 8 else 1) if alpha is None else _fitted(alpha, plan.size)
    return pixels if plan.bits == 8 else np.rint(65535 * pixels.clip(0, 1)).astype(np.uint16)


def cropped_share(picture: Picture, size: tuple[int, int]) -> float:
    height, width, _ = picture.values.shape
    ratio = height * size[1] / (width * size[0])
    return 1 - min(ratio, 1 / ratio)


def _levels(values: np.ndarray, ranges: Ranges, bits: int) -> np.ndarray:
    if bits == 8 and values.dtype == np.uint8:
        return values
    low, high = np.array(ranges, np.float64).T
    unit = ((values - low) / (high - low)).clip(0, 1)
    return np.rint(255 * unit).astype(np.uint8) if bits == 8 else unit.astype(np.float32)


def _on_white(levels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    if levels.dtype != np.uint8:
        return 1 - (1 - levels) * alpha
    return (255 - ((255 - levels).astype(np.uint16) * alpha + 127) // 255).astype(np.uint8)


def _grey(levels: np.ndarray) -> np.ndarray:
    if levels.dtype != np.uint8:
        return levels @ LUMA
    return np.atleast_3d(np.asarray(Image.fromarray(levels).convert("L")))


def _fitted(levels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize H×W×C to cover `size`, crop it to the centre, and return it as C×H×W."""

    def fit(array: np.ndarray) -> np.ndarray:
        return np.asarray(ImageOps.fit(Image.fromarray(array), size[::-1]))

    if levels.shape[:2] == size:
        return levels.transpose(2, 0, 1)
    if levels.shape[2] == 3 and levels.dtype == np.uint8:  # the same result, in one call
        return fit(levels).transpose(2, 0, 1)
    return np.array([fit(channel) for channel in levels.transpose(2, 0, 1)])
