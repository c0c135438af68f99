"""`train.augment`. Images are N×C×H×W, and `draws` holds N×`DRAWS` uniform random numbers.

A critic memorises a small data set. So every image that it sees, real or fake, is changed at
random. The changes are differentiable, so that the generator still learns (Zhao et al., 2020).
"""

from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import functional as F

DRAWS = 6


def flipped(images: Tensor, draws: Tensor) -> Tensor:
    """Mirror about half of the images. Only real ones get this, so the generator learns both."""
    return torch.where(draws[:, 0, None, None, None] < 0.5, images.flip(3), images)


def augmented(
    images: Tensor, draws: Tensor, kinds: Collection[str], pixel_range: tuple[float, float]
) -> Tensor:
    low, high = pixel_range
    if "color" in kinds:
        brightness, saturation, contrast = draws.T[1:4, :, None, None, None]
        images = images + (brightness - 0.5) * ((high - low) / 2)
        images = torch.lerp(images.mean(1, keepdim=True), images, 2 * saturation)
        images = torch.lerp(images.mean((1, 2, 3), keepdim=True), images, contrast + 0.5)
    if "shift" in kinds:
        images = _shifted(images, draws[:, 4], draws[:, 5], fill=(low + high) / 2)
    return images


def _shifted(images: Tensor, down: Tensor, across: Tensor, fill: float) -> Tensor:
    """Shift each image by whole pixels, up to an eighth of its side."""
    height, width = images.shape[2:]
    top, left = round(height / 8), round(width / 8)
    padded = F.pad(images, (left, left, top, top), value=fill)

    def window(draw: Tensor, margin: int, side: int) -> Tensor:
        start = (draw.float() * (2 * margin + 1)).long().clamp(max=2 * margin)
        return start[:, None] + torch.arange(side, device=draw.device)

    rows, columns = window(down, top, height), window(across, left, width)
    places = (rows[:, :, None] * padded.shape[3] + columns[:, None, :]).flatten(1)
    places = places[:, None].expand(-1, images.shape[1], -1)
    return padded.flatten(2).gather(2, places).unflatten(2, (height, width))
