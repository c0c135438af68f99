"""A transposed convolution that stays fast when it writes a single channel.

oneDNN vectorises over output channels, so on a CPU the layer that ends in a grey image takes
longer than all the others of a small network. A matrix product and `fold` do the same sums in a
third of the time.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Pair = tuple[int, ...]


def conv_transpose(x: Tensor, weight: Tensor, stride: Pair, padding: Pair, size: Pair) -> Tensor:
    """The adjoint of `conv2d(image, weight, stride, padding)` for an image of `size`, at `x`."""
    spare = [
        size[i] + 2 * padding[i] - weight.shape[2 + i] - (x.shape[2 + i] - 1) * stride[i]
        for i in (0, 1)
    ]
    if weight.shape[1] == 1 and x.device.type == "cpu":
        return _Fold.apply(x, weight.to(x.dtype), stride, padding, size, spare)
    return F.conv_transpose2d(x, weight.to(x.dtype), None, stride, padding, spare)


class _Fold(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, stride: Pair, padding: Pair, size: Pair, spare: Pair
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.geometry = (stride, padding, (1, 1), True, spare, 1)
        patches = torch.bmm(weight.flatten(1).T.expand(len(x), -1, -1), x.flatten(2))
        return F.fold(patches, size, weight.shape[2:], padding=padding, stride=stride)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        # The stock kernels are quick in this direction.
        wanted = (*ctx.needs_input_grad[:2], False)
        for_x, for_weight, _ = torch.ops.aten.convolution_backward(
            gradient, *ctx.saved_tensors, None, *ctx.geometry, wanted
        )
        return for_x, for_weight, None, None, None, None


class ImageConvTranspose(nn.ConvTranspose2d):
    """A generator's last layer, which doubles the side. Exported, it is the stock layer."""

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        if torch.compiler.is_exporting():
            return super().forward(x)
        assert self.bias is not None and not isinstance(self.padding, str)
        size = (2 * x.shape[2], 2 * x.shape[3])
        image = conv_transpose(x, self.weight, self.stride, self.padding, size)
        return image + self.bias[:, None, None]
