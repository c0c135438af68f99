"""The formulas of the quality metrics. Features are N×F, and images N×C×H×W of 8 or 16 bits."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from wgan.data.levels import to_unit

NEIGHBOUR = 3
CONFIDENT = 0.9
COPY_RATIO = 3
SAME_PIXELS = 2 / 255
CHUNK = 1000
JACKKNIFE_GROUPS = 10


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """Return the Fréchet distance between the Gaussians that fit the two sets."""
    a, b = a.double(), b.double()
    cov_a, cov_b = a.T.cov(), b.T.cov()
    # tr √(AB) = tr √(√A B √A), which is symmetric, and so stable for singular covariances too.
    values, vectors = torch.linalg.eigh(cov_a)
    root = vectors * values.clamp(min=0).sqrt() @ vectors.T
    cross = torch.linalg.eigvalsh(root @ cov_b @ root).clamp(min=0).sqrt().sum()
    distance = (a.mean(0) - b.mean(0)).square().sum() + cov_a.trace() + cov_b.trace() - 2 * cross
    return max(0.0, float(distance))


def kernel_distance(a: Tensor, b: Tensor) -> float:
    """The unbiased squared MMD under a cubic kernel (Bińkowski et al., 2018). It may be below 0."""

    def mean_kernel(x: Tensor, y: Tensor) -> Tensor:
        kernel = (x.double() @ y.double().T / x.shape[1] + 1) ** 3
        return (kernel.sum() - kernel.trace()) / (len(x) ** 2 - len(x)) if x is y else kernel.mean()

    return float(mean_kernel(a, a) + mean_kernel(b, b) - 2 * mean_kernel(a, b.clone()))


def standard_error(distance: Callable[[Tensor], float], samples: Tensor) -> float:
    """Return the distance's standard error over draws of the samples, by a ten-group jackknife."""
    count = min(JACKKNIFE_GROUPS, len(samples))
    groups = torch.arange(len(samples)) % count
    without = [distance(samples[groups != group]) for group in range(count)]
    return float(np.sqrt((count - 1) * np.var(without)))


def precision_recall(fake: Tensor, real: Tensor) -> tuple[float, float]:
    """The share of each set that lies near the other (Kynkäänniemi et al., 2019)."""
    return _covered(fake, real), _covered(real, fake)


def _covered(points: Tensor, others: Tensor) -> float:
    """Return the share of `points` within the third-neighbour radius of one of `others`."""
    nearest = (
        torch.cdist(part, others).topk(NEIGHBOUR + 1, largest=False) for part in others.split(CHUNK)
    )
    radii = torch.cat([found.values[:, -1] for found in nearest])
    near = [(torch.cdist(part, others) <= radii).any(1) for part in points.split(CHUNK)]
    return int(torch.cat(near).sum()) / len(points)


def class_metrics(logits: Tensor, labels: Tensor | None) -> dict[str, float]:
    confidence, seen = logits.softmax(1).max(1)
    counts = {
        "confident_share": (confidence > CONFIDENT).sum(),
        "rarest_share": seen.bincount(minlength=logits.shape[1]).min(),
    } | ({} if labels is None else {"label_agreement": (seen == labels).sum()})
    return {name: int(count) / len(logits) for name, count in counts.items()}


def copy_share(images: Tensor, training: np.ndarray, own: np.ndarray | None = None) -> float:
    """Return the share of `images` that copy a training image.

    A copy is three times closer to one training image than to any other, or nearly equal to one.
    `own` has each image's own index in `training`, which is then skipped.
    """
    queries = to_unit(images.flatten(1))
    best = torch.full((len(queries), 2), torch.inf)
    step = max(1, min(CHUNK, 2**24 // queries.shape[1]))
    for start in range(0, len(training), step):
        part = to_unit(torch.from_numpy(training[start : start + step]).flatten(1))
        distances = torch.cdist(queries, part)
        if own is not None:
            itself = torch.from_numpy(own - start)[:, None] == torch.arange(len(part))
            distances[itself] = torch.inf
        best = torch.cat([best, distances], 1).topk(2, largest=False).values
    first, second = best.T
    copies = (first * COPY_RATIO < second) | (first < SAME_PIXELS * queries.shape[1] ** 0.5)
    return int(copies.sum()) / len(images)
