"""The sliced Wasserstein distance between patches of a Laplacian pyramid (Karras et al., 2018).

It needs no trained network, so it scores any images, offline and quickly. The paper scales each
set's patches by that set's own statistics. Here both get the reference's, so that a loss of
contrast, as by blur, counts too.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wgan.data.levels import to_unit

PATCH = 7
PATCHES = 2**14  # of each level, over all images
DIRECTIONS = 64
SMALLEST_SIDE = 16
PIXELS_PER_BATCH = 2**20


class SlicedWasserstein:
    def __init__(self, reference: Tensor) -> None:
        """`reference` holds images of 8 or 16 bits, N×C×H×W."""
        self.each = max(8, PATCHES // len(reference))
        levels = self._patches(reference)
        self.statistics = [torch.std_mean(level, (0, 1, 3), keepdim=True) for level in levels]
        size = (reference.shape[1] * PATCH**2, DIRECTIONS)
        normal = torch.randn(size, generator=torch.Generator().manual_seed(0))
        self.directions = F.normalize(normal, dim=0)
        self.reference = _sorted(self._project(levels))

    def features(self, images: Tensor) -> Tensor:
        """Project each image's patches on each direction, giving N×patches×(levels·directions)."""
        return self._project(self._patches(images))

    def distance(self, features: Tensor) -> float:
        """The mean over levels and directions, times 1,000 as in the paper."""
        found, count = _sorted(features), self.reference.shape[1]
        # Each value is compared with the reference's value at the same quantile.
        places = ((np.arange(found.shape[1]) + 0.5) * count / found.shape[1]).astype(int)
        return 1000 * float(np.abs(found - self.reference[:, places]).mean(dtype=np.float64))

    def _project(self, levels: list[Tensor]) -> Tensor:
        pairs = zip(levels, self.statistics, strict=True)
        scaled = [((level - mean) / (spread + 1e-3)).flatten(2) for level, (spread, mean) in pairs]
        return torch.cat([patches @ self.directions for patches in scaled], 2)

    def _patches(self, images: Tensor) -> list[Tensor]:
        """Return N×patches×C×49 for each level, from the same random positions every time."""
        source = torch.Generator().manual_seed(0)
        parts: list[list[Tensor]] = []
        for part in images.split(max(1, PIXELS_PER_BATCH // images[0].numel())):
            parts.append([])
            for level in _pyramid(to_unit(part)):
                windows = level.unfold(2, PATCH, 1).unfold(3, PATCH, 1)
                shape = (len(part), self.each)
                rows, columns = (
                    torch.randint(n, shape, generator=source) for n in windows.shape[2:4]
                )
                parts[-1].append(
                    windows[torch.arange(len(part))[:, None], :, rows, columns].flatten(3)
                )
        return [torch.cat(level) for level in zip(*parts, strict=True)]


def _pyramid(images: Tensor) -> Iterator[Tensor]:
    """Yield the levels of a Laplacian pyramid, ending with the smallest images themselves."""
    while min(images.shape[2:]) > 1.5 * SMALLEST_SIDE:
        smaller = F.interpolate(images, scale_factor=0.5, mode="bilinear", antialias=True)
        yield images - F.interpolate(smaller, images.shape[2:], mode="bilinear")
        images = smaller
    yield images


def _sorted(features: Tensor) -> np.ndarray:
    """Sort the projections, with a row for each direction.

    NumPy is several times as fast as torch.
    """
    return np.sort(features.flatten(0, 1).T.contiguous().numpy())
