"""The fast paths. Under `Shortcut`, a network computes the same values in less time.

Through stock layers, the penalty's second backward computes weight gradients that nobody reads, and
sends zeros back through the whole forward graph. `Shortcut` swaps single operations for ones whose
backward is a plain operation on the incoming gradient. Each swap is exact by itself, so it is exact
in any network. Smooth layers still send their gradient back through the forward graph.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from wgan.fast.convolution import conv2d, conv_transpose2d
from wgan.fast.layout import to_channels_last, with_matching_gradient
from wgan.fast.norms import instance_norm, layer_norm

__all__ = ["Shortcut"]


class Shortcut(TorchFunctionMode):
    """A scope for a forward pass.

    Its convolutions return channels-last tensors with `channels_last`, and else contiguous ones.
    """

    def __init__(self, channels_last: bool) -> None:
        super().__init__()
        self.channels_last = channels_last
        self.upsampling: _Upsampling | None = None  # the latest

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (F.conv2d, F.conv_transpose2d):
            return self._convolve(func, *args, **kwargs)
        if self.channels_last and func in (F.batch_norm, F.group_norm):
            args = to_channels_last(args[0]), *args[1:]
        result = _SWAPS.get(func, func)(*args, **kwargs)
        if func is F.interpolate and kwargs["mode"] == "nearest" and not result.is_inference():
            self.upsampling = _Upsampling(args[0], result, (args[0]._version, result._version))
        return result

    def _convolve(self, func: Any, input: Tensor, weight: Tensor, *args: Any, **named: Any) -> Any:
        if self.channels_last:
            weight = weight.to(memory_format=torch.channels_last)
        if func is F.conv2d and self.upsampling and self.upsampling.has_doubled(input):
            result = conv2d(input, weight, *args, **named, upsampled_from=self.upsampling.source)
        else:
            swap = conv2d if func is F.conv2d else conv_transpose2d
            input = to_channels_last(input) if self.channels_last else input
            result = swap(input, weight, *args, **named)
        return result if self.channels_last else result.contiguous()


class _Upsampling(NamedTuple):
    """A nearest-neighbour `F.interpolate`, which a convolution that follows may absorb."""

    source: Tensor
    result: Tensor
    versions: tuple[int, int]  # a write to either tensor raises its version

    def has_doubled(self, x: Tensor) -> bool:
        """Whether `x` is the source with each pixel repeated 2×2 times."""
        source, result, versions = self
        unchanged = x is result and versions == (source._version, result._version)
        return unchanged and x.shape[2:] == tuple(2 * side for side in source.shape[2:])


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
    return _reshaping(Tensor.reshape, x, *shape)


def _reshaping(func: Callable[..., Tensor], input: Tensor, *args: Any, **named: Any) -> Tensor:
    """Reshape, and give a channels-last tensor a channels-last gradient."""
    return func(input if input.is_contiguous() else with_matching_gradient(input), *args, **named)


_SWAPS: dict[Any, Callable[..., Tensor]] = {
    F.leaky_relu: _leaky_relu,
    F.leaky_relu_: partial(_leaky_relu, inplace=True),
    **dict.fromkeys([F.relu, torch.relu, Tensor.relu], _relu),
    **dict.fromkeys([torch.relu_, Tensor.relu_], partial(_relu, inplace=True)),
    F.instance_norm: instance_norm,
    F.layer_norm: layer_norm,
    Tensor.view: _view,
    Tensor.view_as: Tensor.reshape_as,
    **{f: partial(_reshaping, f) for f in (Tensor.flatten, torch.flatten, Tensor.reshape)},
}
