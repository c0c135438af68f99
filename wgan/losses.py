"""The costs of Gulrajani et al. (2017), Algorithm 1, and of Arjovsky et al. (2017).

A loss is one `forward`. It takes some samples of the batch and returns a value for each of them,
for each of its terms. `cost` is minimised, and the others are only logged. It stores nothing and
never calls `backward`, which is all that DataParallel and DDP need to be right.
"""

import torch
from torch import Tensor, nn

from wgan.networks import Pair

Terms = dict[str, Tensor]


class GradientPenaltyLoss(nn.Module):
    def __init__(self, networks: Pair, penalty_weight: float) -> None:
        super().__init__()
        self.networks, self.penalty_weight = networks, penalty_weight

    def forward(self, images: Tensor, z: Tensor, eps: Tensor, y: Tensor | None = None) -> Terms:
        """`images`: uint8, N×C×H×W. `z`: latents, N×L. `eps`: N×1×1×1. `y`: labels, N."""
        real = self.networks.to_pixels(images, z.dtype)
        with torch.no_grad():
            fake = self.networks.generate(z, y)
        mixed = torch.lerp(fake, real, eps)

        norm = self.networks.input_gradient(mixed, y).flatten(1).norm(dim=1)
        penalty = (norm - 1).square()
        wasserstein = self.networks.score_gap(real, fake, y)
        cost = self.penalty_weight * penalty - wasserstein
        return {"cost": cost, "wasserstein": wasserstein, "penalty": penalty, "gradient_norm": norm}


class ClippingLoss(nn.Module):
    """The original WGAN. The bound on the weights is kept after each update, not by a cost."""

    def __init__(self, networks: Pair) -> None:
        super().__init__()
        self.networks = networks

    def forward(self, images: Tensor, z: Tensor, eps: Tensor, y: Tensor | None = None) -> Terms:
        with torch.no_grad():
            fake = self.networks.generate(z, y)
        wasserstein = self.networks.score_gap(self.networks.to_pixels(images, z.dtype), fake, y)
        return {"cost": -wasserstein, "wasserstein": wasserstein}


class GeneratorLoss(nn.Module):
    def __init__(self, networks: Pair) -> None:
        super().__init__()
        self.networks = networks

    def forward(self, z: Tensor, y: Tensor | None = None) -> Terms:
        return {"cost": -self.networks.score(self.networks.generate(z, y), y)}
