"""The tuned way through a critic, above all for passes that need only the gradient at its input.

Through stock layers, the penalty's second backward computes weight gradients that nobody reads
and sends zeros back through the whole forward graph. Here each layer's backward is written as a
plain operation on the incoming gradient, with no link to the forward activations, so the second
backward is one convolution and one weight gradient a layer.

That is exact when the critic is piecewise linear: its input gradient then depends on the forward
pass only through the activations' masks, which are constant almost everywhere.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wgan.networks.convolution import convolve
from wgan.networks.layers import FlattenPixels
from wgan.networks.projection import LabelledSequential, Projection, call

# Their stock backward already has no link to the activations' values.
_STOCK = (
    nn.Linear,
    nn.Flatten,
    nn.Unflatten,
    nn.Identity,
    nn.AvgPool2d,
    nn.AdaptiveAvgPool2d,
    nn.MaxPool2d,
    nn.ZeroPad2d,
    FlattenPixels,
    Projection,
)


def obstacle(critic: nn.Module) -> str | None:
    """Why `tuned_scores` would not be exact for this critic, or None if it is."""
    if not _is_chain(critic):
        return f"{type(critic).__name__} is not an nn.Sequential with the stock forward"
    for name, layer in critic.named_modules():
        where = f"layer {name} ({type(layer).__name__})"
        hooks = (
            layer._forward_hooks,
            layer._forward_pre_hooks,
            layer._backward_hooks,
            layer._backward_pre_hooks,
        )
        if any(hooks) or "forward" in vars(layer):
            return f"{where} has a hook"
        if type(layer) is nn.Conv2d:
            usual = layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
            if not usual or layer.groups != 1 or layer.dilation != (1, 1):
                return f"{where} has groups, dilation, or padding other than a number of zeros"
        elif not _is_chain(layer) and type(layer) not in (nn.LeakyReLU, nn.ReLU, *_STOCK):
            return f"{where} is not known to be piecewise linear"
    return None


def tuned_scores(critic: nn.Module, x: Tensor, labels: Tensor | None, *, trains: bool) -> Tensor:
    """`critic(x)`. Unless it `trains`, it is fit only to be differentiated with respect to `x`."""
    ours = False  # whether x is a convolution's fresh output, which nothing else holds
    for layer in _layers(critic):
        if type(layer) is nn.Conv2d:
            x = convolve(layer, x, trains=trains)
        elif type(layer) in (nn.LeakyReLU, nn.ReLU):
            x = _Rectifier.apply(x, getattr(layer, "negative_slope", 0.0), ours)
        else:
            x = call(layer, x, labels if isinstance(layer, Projection) else None)
        ours = type(layer) is nn.Conv2d or (ours and type(layer) is nn.Identity)
    return x


def _is_chain(module: nn.Module) -> bool:
    return type(module).forward in (nn.Sequential.forward, LabelledSequential.forward)


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, nn.Sequential):
        for child in module:
            yield from _layers(child)
    else:
        yield module


class _Rectifier(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, slope: float, in_place: bool) -> Tensor:
        ctx.slope = slope
        if in_place and slope >= 0:  # the output then has the input's signs
            ctx.mark_dirty(F.leaky_relu_(x, slope))
            ctx.save_for_backward(x)
            return x
        ctx.save_for_backward(x)
        return F.leaky_relu(x, slope)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        signs = ctx.saved_tensors[0].detach()
        return torch.ops.aten.leaky_relu_backward(gradient, signs, ctx.slope, False), None, None
