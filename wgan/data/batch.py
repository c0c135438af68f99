"""The inputs of one update, and how a batch is split between devices."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Batch(NamedTuple):
    """The inputs of one update. Each field has a row for each sample, or is None."""

    images: Tensor  # real images from 0 to 255, N×C×H×W: uint8, or floats for 16-bit data
    latents: Tensor  # N×L
    eps: Tensor | None = None  # for the critic's update: uniform, N×1×1×1
    labels: Tensor | None = None  # the images' classes, if the model is conditional
    augmentation: Tensor | None = None  # uniform, N×`augment.DRAWS`
    keys: Tensor | None = None  # int64: the seed of each sample's dropout masks and noise
    seeds: np.ndarray | None = None  # for the global generators; a slice uses its first one

    @property
    def size(self) -> int:
        return len(self.latents)

    def rows(self, start: int, end: int) -> "Batch":
        return Batch._make(None if field is None else field[start:end] for field in self)

    def split(self, most: int | None) -> list["Batch"]:
        """Split into batches of `most` samples. The last may be shorter."""
        if most is None:
            return [self]
        return [self.rows(start, start + most) for start in range(0, self.size, most)]

    def shard(self, index: int, count: int) -> "Batch":
        """Return one of `count` parts, whose lengths differ by at most 1."""
        each, left = divmod(self.size, count)
        return self.rows(*(i * each + min(i, left) for i in (index, index + 1)))

    def to(self, device: torch.device) -> "Batch":
        return Batch._make(f.to(device) if isinstance(f, Tensor) else f for f in self)
