"""The fast paths. Under `Shortcut`, a network computes the same values in less time.

Through stock layers, the penalty's second backward computes weight gradients that nobody reads, and
sends zeros back through the whole forward graph. `Shortcut` swaps single operations for ones whose
backward is a plain operation on the incoming gradient. Each swap is exact by itself, so it is exact
in any network. Smooth layers still send their gradient back through the forward graph.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from wgan.fast.convolution import conv2d, conv_transpose2d

__all__ = ["Shortcut"]


class Shortcut(TorchFunctionMode):
    """A scope for a forward pass.

    Without `channels_last`, convolutions return contiguous tensors.
    """

    def __init__(self, channels_last: bool) -> None:
        super().__init__()
        self.channels_last = channels_last

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = _SWAPS.get(func, func)(*args, **(kwargs or {}))
        if not self.channels_last and func in (F.conv2d, F.conv_transpose2d):
            return result.contiguous()
        return result


class _Rectifier(torch.autograd.Function):
    """A leaky ReLU whose mask is detached. The mask is constant almost everywhere."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, slope: float, inplace: bool) -> Tensor:
        ctx.slope = slope
        y = F.leaky_relu(x, slope, inplace) if slope else F.relu(x, inplace)
        if inplace:
            ctx.mark_dirty(x)
        ctx.save_for_backward(y if inplace or not slope else x)  # the tensor that torch's own saves
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        signs = ctx.saved_tensors[0].detach()
        return torch.ops.aten.leaky_relu_backward(gradient, signs, ctx.slope, False), None, None


def _leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    if negative_slope < 0 or not input.requires_grad:
        return F.leaky_relu(input, negative_slope, inplace)
    return _Rectifier.apply(input, negative_slope, inplace)


def _relu(input: Tensor, inplace: bool = False) -> Tensor:
    return _Rectifier.apply(input, 0.0, inplace) if input.requires_grad else F.relu(input, inplace)


def _view(x: Tensor, *shape: Any, **named: Any) -> Tensor:
    """`Tensor.view` that copies if it must, as it may for a channels-last tensor."""
    if x.is_contiguous() or named or isinstance(shape[0], torch.dtype):
        return x.view(*shape, **named)
    return x.reshape(*shape)


def _instance_norm(*args: Any, **kwargs: Any) -> Tensor:
    """Instance norm with a contiguous gradient. For one sample, torch's backward needs that."""
    y = F.instance_norm(*args, **kwargs)
    return y.flatten().view(y.shape)


_SWAPS: dict[Any, Callable[..., Tensor]] = {
    F.conv2d: conv2d,
    F.conv_transpose2d: conv_transpose2d,
    F.leaky_relu: _leaky_relu,
    F.leaky_relu_: partial(_leaky_relu, inplace=True),
    **dict.fromkeys([F.relu, torch.relu, Tensor.relu], _relu),
    **dict.fromkeys([torch.relu_, Tensor.relu_], partial(_relu, inplace=True)),
    F.instance_norm: _instance_norm,
    Tensor.view: _view,
    Tensor.view_as: Tensor.reshape_as,
}
