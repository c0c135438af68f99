"""A convolution's output and its two gradients, each by the fastest kernel.

These are plain tensor operations. `convolution.py` connects them to autograd.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

VECTOR = 16  # the floats in an AVX-512 register


class Kernels(NamedTuple):
    """The kernels for `conv2d(image, weight, ...)` with images of `size`.

    Their results share no memory with their inputs.
    """

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    size: tuple[int, ...]
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1

    def output_size(self, weight: Tensor) -> list[int]:
        axes = self.size, self.padding, self.dilation, weight.shape[2:], self.stride
        return [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, p, d, k, s in zip(*axes, strict=True)]

    def output(self, image: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return F.conv2d(image, weight, bias, self.stride, self.padding, self.dilation, self.groups)

    def image_gradient(self, output: Tensor, weight: Tensor) -> Tensor:
        # oneDNN vectorises over output channels, so it is slow with few channels and a stride.
        if self._is_plain(weight) and weight.shape[1] == 1:
            return self._by_patches(output, weight)
        if self._is_plain(weight) and weight.shape[1] <= VECTOR and max(self.stride) > 1:
            return self._by_phases(output, weight)
        # Only this tensor's shape and memory format are read.
        image = output.new_empty(len(output), *self.size, self.groups * weight.shape[1]).movedim(
            3, 1
        )
        return self._stock_gradient(0, output, image, weight)

    def weight_gradient(self, output: Tensor, image: Tensor, weight: Tensor) -> Tensor:
        return self._stock_gradient(1, output, image, weight)

    def _is_plain(self, weight: Tensor) -> bool:
        return weight.is_cpu and self.groups == 1 and self.dilation == (1, 1)

    def _by_patches(self, output: Tensor, weight: Tensor) -> Tensor:
        """Compute each output pixel's image patch by one matrix product, and sum the patches."""
        patches = (output.movedim(1, 3) @ weight.flatten(1)).flatten(1)
        # This is `F.fold` in half the time. Pixels count from 1, and index 0 collects the padding.
        pixels = torch.arange(1, self.size[0] * self.size[1] + 1, dtype=torch.float64)
        places = F.unfold(
            pixels.view(1, *self.size), weight.shape[2:], 1, self.padding, self.stride
        )
        sums = patches.new_zeros(len(output), 1 + len(pixels))
        sums.scatter_add_(1, places.T.flatten().long().expand_as(patches), patches)
        return sums[:, 1:].unflatten(1, (1, *self.size)).clone()

    def _by_phases(self, output: Tensor, weight: Tensor) -> Tensor:
        """Compute the image's gradient by an unstrided convolution with a channel per phase."""
        (down, across), (top, left) = self.stride, self.padding
        weight = F.pad(weight, (0, -weight.shape[3] % across, 0, -weight.shape[2] % down))
        taps = weight.unflatten(3, (-1, across)).unflatten(2, (-1, down)).flip(2, 4)
        taps = taps.permute(3, 5, 1, 2, 4, 0).flatten(0, 2).contiguous().movedim(3, 1)
        cells = F.conv2d(output, taps, padding=(taps.shape[2] - 1, taps.shape[3] - 1))
        cells = cells.movedim(1, 3).unflatten(3, (down, across, -1)).transpose(2, 3)
        padded = cells.flatten(3, 4).flatten(1, 2).movedim(3, 1)
        height, width = (self.size[i] - padded.shape[2 + i] for i in (0, 1))
        return F.pad(padded, (-left, left + width, -top, top + height))

    def _stock_gradient(self, which: int, output: Tensor, image: Tensor, weight: Tensor) -> Tensor:
        wanted = [which == i for i in range(3)]
        geometry = self.stride, self.padding, self.dilation, False, (0, 0), self.groups
        gradients = torch.ops.aten.convolution_backward(
            output, image, weight, None, *geometry, wanted
        )
        return gradients[which]
