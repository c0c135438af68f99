"""Turns batches of images into grids and PNG files."""

import io
import math
import zlib
from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from wgan.config.schema import PHOTO_CHANNELS
from wgan.data.levels import to_levels

GAP = 2
PANELS_ACROSS = 4
PALETTE_SIDE = 128


def to_bytes(images: Tensor) -> np.ndarray:
    """Convert N×C×H×W, in [0, 1], to uint8 N×H×W×C."""
    return to_levels(images, torch.uint8).permute(0, 2, 3, 1).contiguous().numpy()


def grid(batches: Iterable[Tensor], count: int, rows: int | None = None) -> np.ndarray:
    """Arrange `count` images as one grey or colour picture, H×W×C.

    It is filled row by row. Given `rows`, it is filled column by column, so that cycling classes
    get a row each.
    """
    columns = math.ceil(count / rows) if rows else math.ceil(math.sqrt(count))
    canvas = np.empty(0, np.uint8)
    for i, image in enumerate(image for batch in batches for image in to_bytes(batch)):
        height, width, channels = image.shape
        down, across = height + GAP, width + GAP
        if i == 0:
            lines = min(rows, count) if rows else math.ceil(count / columns)
            canvas = np.zeros((lines * down + GAP, columns * across + GAP, channels), np.uint8)
        row, column = divmod(i, rows)[::-1] if rows else divmod(i, columns)
        top, left = row * down + GAP, column * across + GAP
        canvas[top : top + height, left : left + width] = image
    return _viewable(canvas)


def pairs(left: Tensor, right: Tensor) -> np.ndarray:
    """Arrange images as a grid of pairs, each in a white frame."""
    both = torch.cat([F.pad(left, (0, GAP), value=1), right], 3)
    return grid([F.pad(both, (GAP,) * 4, value=1)], len(both))


def panel_counts(channels: int) -> tuple[int, int]:
    """Return the rows and columns of panels that show this many channels."""
    rows = math.ceil(channels / PANELS_ACROSS)
    return (1, 1) if channels in PHOTO_CHANNELS else (rows, math.ceil(channels / rows))


def _viewable(picture: np.ndarray) -> np.ndarray:
    """Show channels that are neither grey nor colour as grey panels, with white between them."""
    height, width, channels = picture.shape
    if channels in PHOTO_CHANNELS:
        return picture
    (rows, columns), down, across = panel_counts(channels), height + GAP, width + GAP
    canvas = np.full((rows * down - GAP, columns * across - GAP, 1), 255, np.uint8)
    for channel in range(channels):
        top, left = channel // columns * down, channel % columns * across
        canvas[top : top + height, left : left + width, 0] = picture[..., channel]
    return canvas


def to_image(picture: np.ndarray) -> Image.Image:
    picture = _viewable(picture)
    return Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture)


def to_png(picture: np.ndarray) -> bytes:
    content = io.BytesIO()
    # On photographs, run-length coding is four times as quick as the default, and as small.
    to_image(picture).save(content, "PNG", compress_type=zlib.Z_RLE)
    return content.getvalue()


def to_frame(picture: np.ndarray) -> Image.Image:
    """Return a GIF's frame. The palette is made from a thumbnail, which is much quicker."""
    image = to_image(picture)
    if image.mode != "RGB":
        return image
    size = min(image.width, PALETTE_SIDE), min(image.height, PALETTE_SIDE)
    palette = image.resize(size, Image.Resampling.NEAREST).quantize()
    return image.quantize(palette=palette, dither=Image.Dither.NONE)
