"""Convolutions and their transposes on our kernels, with only the gradients that are wanted."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wgan.networks.kernels import Kernels


def convolve(layer: nn.Conv2d, image: Tensor, *, trains: bool) -> Tensor:
    """`layer(image)`. Unless it `trains`, the backward pass gives the image's gradient alone."""
    assert not isinstance(layer.padding, str)
    image, weight = _autocast(image, layer.weight)
    bias = None if layer.bias is None else layer.bias.to(weight.dtype)
    kernels = Kernels(layer.stride, layer.padding, tuple(image.shape[2:]))
    return _Convolution.apply(image, weight, bias, kernels, trains)


class ConvTranspose(nn.ConvTranspose2d):
    """The stock layer on our kernels. Exported, it is the stock operation."""

    pace = 1.0

    def at_pace(self, pace: float) -> Self:
        """The same function, with a weight that is stored `pace` times smaller than it is used.

        The optimisers' steps have a fixed size, so the layer then learns `pace` times as fast.
        """
        self.weight.detach().mul_(self.pace / pace)
        self.pace = pace
        return self

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        assert self.bias is not None and not isinstance(self.padding, str)
        weight = self.weight if self.pace == 1 else self.pace * self.weight
        if torch.compiler.is_exporting():
            geometry = self.stride, self.padding, self.output_padding
            return F.conv_transpose2d(x, weight, self.bias, *geometry)
        size = tuple(
            (x.shape[2 + i] - 1) * self.stride[i]
            - 2 * self.padding[i]
            + self.kernel_size[i]
            + self.output_padding[i]
            for i in (0, 1)
        )
        kernels = Kernels(self.stride, self.padding, size)
        return _Transpose.apply(*_autocast(x, weight), kernels).add_(self.bias[:, None, None])


def _autocast(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """What autocast does for a stock layer, and does not do for the backward of ours."""
    device = x.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        x = x.to(torch.get_autocast_dtype(device))
    return x, weight.to(x.dtype)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, image: Tensor, weight: Tensor, bias: Tensor | None, kernels: Kernels, trains: bool
    ) -> Tensor:
        ctx.save_for_backward(image if trains else None, weight)
        ctx.kernels = kernels
        return kernels.output(image, weight, bias)

    @staticmethod
    def backward(ctx: Any, output: Tensor) -> tuple[Tensor | None, ...]:
        image, weight = ctx.saved_tensors
        wants_image, wants_weight, wants_bias = ctx.needs_input_grad[:3]
        trains = image is not None
        return (
            _Transpose.apply(output, weight, ctx.kernels) if wants_image else None,
            ctx.kernels.weight_gradient(output, image, weight) if trains and wants_weight else None,
            output.sum((0, 2, 3)) if trains and wants_bias else None,
            None,
            None,
        )


class _Transpose(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, output: Tensor, weight: Tensor, kernels: Kernels) -> Tensor:
        ctx.save_for_backward(output, weight)
        ctx.kernels = kernels
        return kernels.image_gradient(output, weight)

    @staticmethod
    def backward(ctx: Any, image: Tensor) -> tuple[Tensor | None, ...]:
        output, weight = ctx.saved_tensors
        wants_output, wants_weight = ctx.needs_input_grad[:2]
        return (
            ctx.kernels.output(image, weight) if wants_output else None,
            ctx.kernels.weight_gradient(output, image, weight) if wants_weight else None,
            None,
        )
