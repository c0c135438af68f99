"""Keeps images and their gradients in one memory format.

On a CPU, an elementwise operation on two formats takes up to ten times as long as on one.
"""

import torch
from torch import Tensor


def is_channels_last(x: Tensor) -> bool:
    return x.dim() == 4 and x.is_contiguous(memory_format=torch.channels_last)


def to_channels_last(x: Tensor) -> Tensor:
    """Convert images to channels-last. Their gradient gets their original memory format."""
    if x.dim() != 4 or is_channels_last(x):
        return x
    return with_matching_gradient(x).contiguous(memory_format=torch.channels_last)


def with_matching_gradient(x: Tensor) -> Tensor:
    """Return a view of `x` that converts its gradient to the memory format of `x`.

    The backward pass of a flat view does that conversion.
    """
    if not x.requires_grad:
        return x
    if x.is_contiguous():
        return x.flatten().view(x.shape)
    return with_matching_gradient(x.movedim(1, 3)).movedim(3, 1) if is_channels_last(x) else x
