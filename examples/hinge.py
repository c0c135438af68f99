"""Your own loss. From the root of the clone:

python train.py loss._target_=examples.hinge.Hinge
"""

from torch import Tensor

import wgan
from wgan.losses import Critic


class Hinge(wgan.Loss):
    """The hinge loss (Lim and Ye, 2017), kept steady by a penalty on the slope at real images."""

    def __init__(self, penalty_weight: float = 1.0) -> None:
        super().__init__()
        self.weight = penalty_weight

    def critic(self, D: Critic, real: Tensor, fake: Tensor, eps: Tensor) -> dict[str, Tensor]:
        """Each term has a value for each sample. The generator keeps the default cost, −D(fake)."""
        hinge = (1 - D(real)).relu() + (1 + D(fake)).relu()
        penalty = D.input_gradient(real).square().flatten(1).sum(1)
        return {"cost": hinge + self.weight * penalty, "hinge": hinge, "penalty": penalty}
