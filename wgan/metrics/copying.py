"""Finds the training image that is nearest to each sample in pixels, and which samples copy it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wgan.data.levels import to_unit

COPY_RATIO = 3
# As a share of the mean distance to the training images, so that it suits data of any contrast.
NEARLY_EQUAL = 0.02
CANDIDATES = 8  # more than two, since a set may hold an image several times
CHUNK_VALUES = 2**21


class Matches(NamedTuple):
    samples: Tensor  # N×C×H×W, in [0, 1]
    nearest: Tensor  # each sample's nearest training image, mirrored if that is nearer
    distances: Tensor
    is_copy: Tensor

    @property
    def copy_share(self) -> float:
        return int(self.is_copy.sum()) / len(self.is_copy)


def match(
    samples: Tensor,
    training: np.ndarray,
    flip: bool,
    device: torch.device,
    own: np.ndarray | None = None,
) -> Matches:
    """Compare samples with all training images. Both are N×C×H×W of 8 or 16 bits.

    A copy is three times closer to one training image than to any other, or nearly equal to one.
    With `flip`, an image and its mirror image count as one. `own` has each sample's own index in
    `training`, which is then skipped.
    """
    samples = to_unit(samples)
    candidates, typical = _search(samples, training, flip, device, own)
    found = [
        _nearest_two(sample, to_unit(torch.from_numpy(training[indices])), flip)
        for sample, indices in zip(samples, candidates.numpy(), strict=True)
    ]
    nearest, first, second = map(torch.stack, zip(*found, strict=True))
    is_copy = (first * COPY_RATIO < second) | (first <= NEARLY_EQUAL * typical)
    return Matches(samples, nearest, first, is_copy)


def _search(
    samples: Tensor, training: np.ndarray, flip: bool, device: torch.device, own: np.ndarray | None
) -> tuple[Tensor, Tensor]:
    """Return the indices of each sample's nearest images, and its mean distance to all images.

    The distances come from matrix products, which are quick, but round small distances badly.
    """
    sides = torch.stack([samples, samples.flip(3)] if flip else [samples]).flatten(2).to(device)
    centre = sides.mean((0, 1))  # centred pixels round less
    queries, total = (sides - centre).flatten(0, 1), torch.zeros(len(samples))
    best, indices = torch.empty(len(samples), 0), torch.empty(len(samples), 0, dtype=torch.long)
    step = max(2 * CANDIDATES, CHUNK_VALUES // len(centre))
    for start in range(0, len(training), step):
        part = to_unit(torch.from_numpy(training[start : start + step])).flatten(1).to(device)
        distances = torch.cdist(queries, part.sub_(centre)).view(len(sides), -1, len(part))
        distances, numbers = distances.amin(0).cpu(), torch.arange(start, start + len(part))
        total += distances.sum(1)
        if own is not None:
            distances[torch.from_numpy(own)[:, None] == numbers] = torch.inf
        count = min(CANDIDATES, len(training) - 1)
        best, places = torch.cat([best, distances], 1).topk(count, largest=False)
        indices = torch.cat([indices, numbers.expand_as(distances)], 1).gather(1, places)
    return indices, total / len(training)


def _nearest_two(sample: Tensor, images: Tensor, flip: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Return the nearest of `images`, its distance, and the next greater distance."""
    sides = torch.stack([images, images.flip(3)] if flip else [images])
    distances, side = (sides - sample).flatten(2).norm(dim=2).min(0)
    first, index = distances.min(0)
    others = distances[distances > first]
    return sides[side[index], index], first, others.min() if len(others) else first
