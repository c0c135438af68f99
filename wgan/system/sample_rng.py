"""A random stream for each sample, as plain tensor operations.

A value depends only on its sample's key and its position in the stream. So a device computes its
own rows of a global draw and no others, every kind of device gets the same numbers, and a graph
can replay the draw with new keys. torch's generators offer none of that.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

# SplitMix64 (Steele et al., 2014): the step of its counter, and its (shift, multiplier) rounds.
GAMMA = 0x9E3779B97F4A7C15
ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, None)


class CannotDeal(Exception):
    """The streams cannot supply this draw, as when it has no row for each sample."""


class SampleRng:
    """The streams of one pass's N samples. Each draw advances all of them."""

    def __init__(self, keys: Tensor, dtype: torch.dtype) -> None:
        """`keys` has an int64 seed for each sample. Floats get the run's `dtype`."""
        self.keys, self.dtype, self.position = keys, dtype, 0

    @contextmanager
    def two_rows_each(self) -> Iterator[None]:
        """Supply draws with 2N rows, for two sets of the samples that are scored as one batch."""
        keys, self.keys = self.keys, torch.cat([self.keys, ~self.keys])
        try:
            yield
        finally:
            self.keys = keys

    def integers(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        """Return values that are uniform over all of `dtype`. `shape` must begin with N."""
        if not shape or shape[0] != len(self.keys) or not shape.numel():
            raise CannotDeal
        length = math.prod(shape[1:])
        words = math.ceil(length * dtype.itemsize / 8)
        rows = splitmix(self.keys, self.position, words, dtype)[:, :length]
        self.position += words
        if len(shape) == 4:  # images are filled channels-last, the layout that is usual here
            return rows.reshape(shape[0], *shape[2:], shape[1]).movedim(3, 1)
        return rows.reshape(shape)

    def uniform(self, shape: torch.Size) -> Tensor:
        """Return values in [0, 1), with the 24 bits that float32 holds."""
        return (self.integers(shape, torch.int32) >> 8).to(self.dtype).mul_(2**-24).add_(0.5)

    def normal(self, shape: torch.Size) -> Tensor:
        # The offset of half a step keeps the values inside (-1, 1), where erfinv is finite.
        return self.uniform(shape).mul_(2).sub_(1 - 2**-24).erfinv_().mul_(math.sqrt(2))


# This is a custom op to keep it from Inductor, since signed overflow is undefined in its C++.
@torch.library.custom_op("wgan::splitmix", mutates_args=())
def splitmix(keys: Tensor, start: int, count: int, dtype: torch.dtype) -> Tensor:
    """Return `count` 64-bit words from position `start` of each key's stream, viewed as `dtype`."""
    steps = torch.arange(start + 1, start + count + 1, device=keys.device)
    words = torch.add(keys[:, None], steps, alpha=_signed(GAMMA))
    for shift, multiplier in ROUNDS:
        words ^= (words >> shift).bitwise_and_(2 ** (64 - shift) - 1)  # >> repeats the sign bit
        if multiplier:
            words *= _signed(multiplier)
    return words.view(dtype)


@splitmix.register_fake
def _splitmix_shape(keys: Tensor, start: int, count: int, dtype: torch.dtype) -> Tensor:
    return keys.new_empty(len(keys), count * 8 // dtype.itemsize, dtype=dtype)


def _signed(word: int) -> int:
    return word - 2**64 if word >= 2**63 else word
