"""The formulas of the quality metrics. Features are N×F."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

NEIGHBOUR = 3
CONFIDENT = 0.9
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
