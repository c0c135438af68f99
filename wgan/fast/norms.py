"""Norms that keep images channels-last. torch's instance and layer norm would copy them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from wgan.fast.layout import is_channels_last, with_matching_gradient


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if is_channels_last(input) and running_mean is None:
        mean, variance = Moments.apply(input, [2, 3])
        return normalized(input, mean, variance, weight, bias, eps)
    statistics = running_mean, running_var
    y = F.instance_norm(input, *statistics, weight, bias, use_input_stats, momentum, eps)
    return with_matching_gradient(y)  # for one sample, torch's backward needs a contiguous gradient


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    if not is_channels_last(input) or len(normalized_shape) != 3:
        return F.layer_norm(input, normalized_shape, weight, bias, eps)
    pixels = input.movedim(1, 3)
    weight, bias = (x if x is None else x.movedim(0, 2).contiguous() for x in (weight, bias))
    return F.layer_norm(pixels, pixels.shape[1:], weight, bias, eps).movedim(3, 1)


def normalized(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    """Normalise by statistics that broadcast to `x`, and then scale and shift each channel."""
    by_channel = -1, *[1] * (x.dim() - 2)
    scale = torch.rsqrt(variance + eps) * (1 if weight is None else weight.view(by_channel))
    shift = (0 if bias is None else bias.view(by_channel)) - mean * scale
    return (x * scale).add_(shift).to(x.dtype)


class Moments(torch.autograd.Function):
    """The mean and the variance over some axes. Its backward reads the activations only once."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
        mean = x.mean(axes, keepdim=True, dtype=torch.promote_types(x.dtype, torch.float32))
        ctx.save_for_backward(x, mean)
        return mean, (x - mean).square_().mean(axes, keepdim=True)

    @staticmethod
    def backward(ctx: Any, of_mean: Tensor, of_variance: Tensor) -> tuple[Tensor, None]:
        x, mean = ctx.saved_tensors
        share = mean.numel() / x.numel()
        slope = 2 * share * of_variance
        return (x * slope).add_(share * of_mean - slope * mean), None
