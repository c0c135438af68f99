"""Converts between images in [0, 1] and the 8 or 16 bits in which a set holds them."""

import torch
from torch import Tensor


def to_unit(images: Tensor) -> Tensor:
    """Convert uint8 or uint16 images to float32 in [0, 1]."""
    return images.float() / torch.iinfo(images.dtype).max


def to_levels(images: Tensor, dtype: torch.dtype) -> Tensor:
    """Round images in [0, 1] to uint8 or uint16."""
    return (images * torch.iinfo(dtype).max).round().to(dtype)
