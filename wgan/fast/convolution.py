"""`conv2d` and its transpose, with backward passes that compute only the gradients needed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from wgan.fast.kernels import Kernels
from wgan.fast.products import fastest

Pair = int | Sequence[int]


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
    *,
    upsampled_from: Tensor | None = None,
) -> Tensor:
    """`F.conv2d`. If given, `upsampled_from` is `input` before its pixels were repeated 2×2."""
    if isinstance(padding, str):
        spans = [step * (k - 1) for step, k in zip(_two(dilation), weight.shape[2:], strict=True)]
        if padding == "valid" or not any(span % 2 for span in spans):
            padding = [0 if padding == "valid" else span // 2 for span in spans]
    if isinstance(padding, str) or input.dim() != 4:
        return F.conv2d(input, weight, bias, stride, padding, dilation, groups)
    if upsampled_from is not None and _two(stride) == _two(dilation) == (1, 1) and groups == 1:
        side = weight.shape[2]
        if side in (3, 5, 7) and weight.shape[3] == side and _two(padding) == (side // 2,) * 2:
            return conv_transpose2d(upsampled_from, upsampling_weight(weight), bias, 2, padding)
    image, weight = _autocast(input, weight)
    bias = None if bias is None else bias.to(weight.dtype)
    kernels = Kernels(_two(stride), _two(padding), tuple(image.shape[2:]), _two(dilation), groups)
    kernels = fastest(kernels, weight, len(image))
    tap = _Tap.apply(weight, bias, [image], kernels) if torch.is_grad_enabled() else None
    return _Convolution.apply(image, tap, [weight, bias], kernels)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
    groups: int = 1,
    dilation: Pair = 1,
) -> Tensor:
    if input.dim() != 4 or _two(dilation) != (1, 1):
        return F.conv_transpose2d(
            input, weight, bias, stride, padding, output_padding, groups, dilation
        )
    stride, padding, extra = _two(stride), _two(padding), _two(output_padding)
    size = tuple(
        (input.shape[2 + i] - 1) * stride[i] - 2 * padding[i] + weight.shape[2 + i] + extra[i]
        for i in (0, 1)
    )
    output, weight = _autocast(input, weight)
    kernels = fastest(Kernels(stride, padding, size, (1, 1), groups), weight, len(output))
    image = _Transpose.apply(output, weight, kernels)
    return image if bias is None else image.add_(bias[:, None, None])


def upsampling_weight(weight: Tensor) -> Tensor:
    """Return the weight of the transposed convolution that repeats pixels and then convolves.

    For 3×3 it is 4×4 with a stride of 2, which takes under half the multiplications.
    """
    return 4 * F.avg_pool2d(weight.flip(2, 3), 2, stride=1, padding=1).transpose(0, 1)


def _two(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def _autocast(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Cast as autocast would for torch's own layer. It does not reach a custom backward."""
    device = x.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        half = torch.get_autocast_dtype(device)
        return x.to(half), weight.to(half)
    return x, weight


class _Tap(torch.autograd.Function):
    """An autograd node for the weight's and the bias's gradients, run only if they are needed.

    A Python autograd function is not told which gradients a backward pass wants. So a convolution
    is split into two functions. Each receives the other's inputs inside a list, where autograd
    ignores them.
    """

    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, bias: Tensor | None, hidden: list[Tensor], kernels: Kernels
    ) -> Tensor:
        (image,) = hidden
        ctx.save_for_backward(image, weight)
        ctx.kernels = kernels
        # Only this output's shape matters: it must match the gradient that comes back.
        shape = (len(image), len(weight), *kernels.output_size(weight))
        return weight.new_empty_strided(shape, (0, 0, 0, 0))

    @staticmethod
    def backward(ctx: Any, output: Tensor) -> tuple[Tensor | None, ...]:
        wants_weight, wants_bias = ctx.needs_input_grad[:2]
        return (
            ctx.kernels.weight_gradient(output, *ctx.saved_tensors) if wants_weight else None,
            output.sum((0, 2, 3)) if wants_bias else None,
            None,
            None,
        )


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, image: Tensor, tap: Tensor | None, hidden: list[Any], kernels: Kernels
    ) -> Tensor:
        weight, bias = hidden
        ctx.save_for_backward(weight)
        ctx.kernels = kernels
        # A result may be a view, which autograd would not let the next layer change in place.
        return kernels.output(image, weight, bias).detach()

    @staticmethod
    def backward(ctx: Any, output: Tensor) -> tuple[Tensor | None, ...]:
        wants_image = ctx.needs_input_grad[0]
        image = _Transpose.apply(output, *ctx.saved_tensors, ctx.kernels) if wants_image else None
        return image, output, None, None


class _Transpose(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, output: Tensor, weight: Tensor, kernels: Kernels) -> Tensor:
        ctx.save_for_backward(output, weight)
        ctx.kernels = kernels
        return kernels.image_gradient(output, weight).detach()

    @staticmethod
    def backward(ctx: Any, image: Tensor) -> tuple[Tensor | None, ...]:
        output, weight = ctx.saved_tensors
        wants_output, wants_weight = ctx.needs_input_grad[:2]
        return (
            ctx.kernels.output(image, weight) if wants_output else None,
            ctx.kernels.weight_gradient(output, image, weight) if wants_weight else None,
            None,
        )
