"""Finds the range of a generator's pixels, which real images must have too."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from wgan.networks.adapter import Adapter
from wgan.networks.build import copy_of


class _Saturated(TorchFunctionMode):
    """Drives tanh and sigmoid to their bounds, even where spectral norm cancels larger weights."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and getattr(func, "__name__", "") in ("tanh", "sigmoid", "hardtanh"):
            args = 1e6 * args[0], *args[1:]
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def output_range(generator: Adapter, z: Tensor, y: Tensor | None) -> tuple[float, float] | None:
    """Return (0, 1) or (-1, 1) if the generator's last activation bounds its output so, else None.

    The initial weights may not reach the bounds, so a copy is tried with larger ones.
    """
    subject, low, high = copy_of(generator), torch.inf, -torch.inf
    source = torch.Generator().manual_seed(0)
    for spread in 0.1, 0.3, 1.0, 1.0, 3.0, 3.0, 10.0:
        for weight in subject.parameters():
            weight.copy_(spread * torch.randn(weight.shape, generator=source))
        # The user's layers may not take such weights.
        with suppress(RuntimeError, ValueError), _Saturated():
            pixels = subject(z, y)
            pixels = pixels[pixels.isfinite()]
            low, high = min(low, float(pixels.min())), max(high, float(pixels.max()))
    if not 0.9 < high < 1.001:
        return None
    return (0, 1) if -0.001 < low < 0.1 else (-1, 1) if -1.001 < low < -0.9 else None
