"""A transposed convolution that stays fast when it writes a single channel.

oneDNN vectorises over output channels, so on a CPU the layer that writes a grey image takes longer
than all the others of a small network. A matrix product and `fold` do the same sums in a third of
the time. Other layers use the kernel that a convolution has for its input's gradient.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Pair = tuple[int, ...]


def conv_transpose(x: Tensor, weight: Tensor, stride: Pair, padding: Pair, size: Pair) -> Tensor:
    """The adjoint of `conv2d(image, weight, stride, padding)` for an image of `size`, at `x`."""
    return _Adjoint.apply(x, weight, stride, padding, size)


class _Adjoint(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, stride: Pair, padding: Pair, size: Pair
    ) -> Tensor:
        device = x.device.type
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            x = x.to(torch.get_autocast_dtype(device))
        weight = weight.to(x.dtype)
        ctx.save_for_backward(x, weight)
        ctx.geometry = stride, padding
        if weight.shape[1] == 1 and x.is_cpu:
            patches = torch.bmm(weight.flatten(1).T.expand(len(x), -1, -1), x.flatten(2))
            return F.fold(patches, size, weight.shape[2:], padding=padding, stride=stride)
        # Only this tensor's shape and memory format are read.
        image = x.new_empty(len(x), *size, weight.shape[1]).movedim(3, 1)
        return _conv_backward(x, image, weight, stride, padding, 0)

    @staticmethod
    def backward(ctx: Any, image: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        wants_x, wants_weight = ctx.needs_input_grad[:2]
        stride, padding = ctx.geometry
        for_x = F.conv2d(image, weight, None, stride, padding) if wants_x else None
        for_weight = _conv_backward(x, image, weight, stride, padding, 1) if wants_weight else None
        return for_x, for_weight, None, None, None


def _conv_backward(
    output: Tensor, image: Tensor, weight: Tensor, stride: Pair, padding: Pair, which: int
) -> Tensor:
    """A convolution's gradient for its image (0) or its weight (1), given that of its output."""
    wanted = [which == i for i in range(3)]
    return torch.ops.aten.convolution_backward(
        output, image, weight, None, stride, padding, (1, 1), False, (0, 0), 1, wanted
    )[which]


class ConvTranspose(nn.ConvTranspose2d):
    """The stock layer's weights and results. Exported, it is the stock layer."""

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        if torch.compiler.is_exporting():
            return super().forward(x)
        assert self.bias is not None and not isinstance(self.padding, str)
        size = tuple(
            (x.shape[2 + i] - 1) * self.stride[i]
            - 2 * self.padding[i]
            + self.kernel_size[i]
            + self.output_padding[i]
            for i in (0, 1)
        )
        return conv_transpose(x, self.weight, self.stride, self.padding, size).add_(
            self.bias[:, None, None]
        )
