"""Convolutions of small, deep feature maps in a quarter of the multiplications.

Along an axis, a convolution is a product of two polynomials, and that follows from its values at
as many points as it has terms (Toom and Cook; Winograd; for networks, Lavin and Gray, 2016). So
image and kernel are evaluated at those points, each point is one matrix product over the channels,
and the result is interpolated. From 7×7 to 4×4 with a 5×5 kernel, that is 100 products for 400.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# Rounding grows steeply with the points of one polynomial: with 9, float32 keeps 5 digits.
MOST_POINTS = 9
# With fewer channels, or less saved, evaluating and interpolating cost more than they gain.
FEWEST_CHANNELS = 64
LEAST_SAVING = 3


class Winograd(NamedTuple):
    """Three matrices, each from the places along an axis to the points."""

    of_image: Tensor
    of_weight: Tensor
    of_output: Tensor

    def output(self, image: Tensor, weight: Tensor) -> Tensor:
        products = _to_points(self.of_image, image) @ _to_points(self.of_weight, weight).mT
        return _from_points(self.of_output, products)

    def image_gradient(self, output: Tensor, weight: Tensor) -> Tensor:
        products = _to_points(self.of_output, output) @ _to_points(self.of_weight, weight)
        return _from_points(self.of_image, products)

    def weight_gradient(self, output: Tensor, image: Tensor) -> Tensor:
        products = _to_points(self.of_output, output).mT @ _to_points(self.of_image, image)
        return _from_points(self.of_weight, products)


def _to_points(matrix: Tensor, maps: Tensor) -> Tensor:
    """A×B×side×side to points×points×A×B."""
    return _along_both_axes(matrix, maps.permute(2, 3, 0, 1))


def _from_points(matrix: Tensor, values: Tensor) -> Tensor:
    """The adjoint of `_to_points`. The result is channels-last."""
    maps = _along_both_axes(matrix.T, values).permute(2, 3, 0, 1)
    return maps.clone(memory_format=torch.channels_last)


def _along_both_axes(matrix: Tensor, grid: Tensor) -> Tensor:
    new, old = matrix.shape
    rows = (matrix @ grid.reshape(old, -1)).view(new, old, -1)
    return torch.bmm(matrix.expand(new, -1, -1), rows).view(new, new, *grid.shape[2:])


@cache
def plan(side: int, kernel: int, stride: int, padding: int, dtype: torch.dtype) -> Winograd | None:
    """The matrices for a square image, or None where they would not pay or not be accurate."""
    outputs = (side + 2 * padding - kernel) // stride + 1
    blocks = []
    # With a stride, every stride-th tap meets only every stride-th pixel: a product of their own.
    for first in range(min(stride, kernel)):
        taps = np.arange(first, kernel, stride)[::-1]
        pixels = np.arange((first - padding) % stride, side, stride)
        points = len(pixels) + len(taps) - 1
        if not len(pixels) or points > MOST_POINTS:
            return None
        # The output that each term of the product belongs to. Those outside the map are dropped.
        terms = (pixels[0] + padding - taps[0]) // stride + np.arange(points)
        blocks.append(
            (
                _powers(points, len(pixels)) @ _places(pixels, side),
                _powers(points, len(taps)) @ _places(taps, kernel),
                np.linalg.inv(_powers(points, points)).T @ _places(terms, outputs),
            )
        )
    matrices = [np.concatenate(parts) for parts in zip(*blocks, strict=True)]
    if LEAST_SAVING * len(matrices[0]) ** 2 > (outputs * kernel) ** 2:
        return None
    return Winograd(*(torch.tensor(matrix, dtype=dtype) for matrix in matrices))


def _powers(points: int, terms: int) -> np.ndarray:
    """Evaluates a polynomial at tan θ, for evenly spread θ, scaled so that nothing is large."""
    angles = np.pi * np.arange(points)[:, None] / points
    return np.sin(angles) ** np.arange(terms) * np.cos(angles) ** np.arange(terms)[::-1]


def _places(indices: np.ndarray, length: int) -> np.ndarray:
    return indices[:, None] == np.arange(length)
