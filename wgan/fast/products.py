"""A convolution's output and gradients as matrix products of image patches, for CUDA graphs.

cuDNN's kernels are tuned for tensor cores and for many channels. In real float32, or with a few
channels, its deterministic ones take several times as long as cuBLAS does on the patches.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from wgan.fast.kernels import Kernels
from wgan.system import kernel_launches

THIN = 4  # image channels
MAX_PATCH_VALUES = 2**26  # patches repeat each pixel, so large ones would cost too much memory


def fastest(kernels: Kernels, weight: Tensor, count: int) -> Kernels:
    """Return the kernels to use for `count` images: those given, or `Products` in their place."""
    if not kernel_launches.are_cheap() or kernels.groups > 1 or kernels.dilation != (1, 1):
        return kernels
    tf32 = weight.dtype == torch.float32 and torch.backends.cudnn.allow_tf32
    tensor_cores = tf32 or weight.element_size() == 2
    values = count * math.prod(kernels.output_size(weight)) * math.prod(weight.shape[1:])
    suits = weight.shape[1] <= THIN or not tensor_cores
    return Products(*kernels) if suits and values <= MAX_PATCH_VALUES else kernels


class Products(Kernels):
    """Kernels that multiply a matrix of patches (im2col). Their results are channels-last."""

    def output(self, image: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        patches = self._patches(image, weight)
        return F.linear(patches, weight.movedim(1, 3).flatten(1), bias).movedim(3, 1)

    def image_gradient(self, output: Tensor, weight: Tensor) -> Tensor:
        (count, _, rows, _), (_, channels, tall, wide) = output.shape, weight.shape
        (top, left), (height, width) = self.padding, self.size
        patches = output.movedim(1, 3).contiguous() @ weight.movedim(1, 3).flatten(1)
        patches = patches.unflatten(3, (tall, wide, channels))
        # Add up the overlapping patches, across and then down. A scatter is not deterministic.
        overlap = torch.ops.aten.unfold_backward
        shape = [count, rows, width + 2 * left, tall, channels]
        strips = overlap(patches.movedim(4, 5), shape, 2, wide, self.stride[1])
        shape = [count, height + 2 * top, width + 2 * left, channels]
        padded = overlap(strips.movedim(3, 4), shape, 1, tall, self.stride[0])
        return padded[:, top : top + height, left : left + width].contiguous().movedim(3, 1)

    def weight_gradient(self, output: Tensor, image: Tensor, weight: Tensor) -> Tensor:
        gradient = output.movedim(1, 3).flatten(0, 2).T @ self._patches(image, weight).flatten(0, 2)
        return gradient.unflatten(1, (*weight.shape[2:], -1)).movedim(3, 1)

    def _patches(self, image: Tensor, weight: Tensor) -> Tensor:
        """Return the values that each output pixel sees: N×H×W×(kernel's pixels · channels)."""
        pixels, (top, left) = image.movedim(1, 3), self.padding
        if top or left:
            pixels = F.pad(pixels, (0, 0, left, left, top, top))
        for axis in 0, 1:
            pixels = pixels.unfold(1 + axis, weight.shape[2 + axis], self.stride[axis])
        return pixels.movedim(3, 5).contiguous().flatten(3)
