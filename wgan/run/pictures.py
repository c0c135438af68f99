"""Turns batches of images into grids and PNG files."""

import io
import math
from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

GAP = 2


def to_bytes(images: Tensor) -> np.ndarray:
    """Convert N×C×H×W, in [0, 1] or uint8, to uint8 N×H×W×C."""
    if images.is_floating_point():
        images = (images * 255).round().to(torch.uint8)
    return images.permute(0, 2, 3, 1).contiguous().numpy()


def grid(batches: Iterable[Tensor], count: int, rows: int | None = None) -> np.ndarray:
    """Arrange `count` images as one picture, H×W×C.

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
    return canvas


def to_image(picture: np.ndarray) -> Image.Image:
    return Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture)


def to_png(picture: np.ndarray) -> bytes:
    content = io.BytesIO()
    to_image(picture).save(content, "PNG")
    return content.getvalue()
