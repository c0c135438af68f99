"""Lazy regularisation (Karras et al., 2020): R1's penalty on every 16th step, 16 times as strong.

python train.py loss._target_=examples.lazy_penalty.LazyR1 log.every=16
wgan verify loss._target_=examples.lazy_penalty.LazyR1 +loss.every=2    # it runs 5 iterations

A counter gives the run slices, which can cost a small model more time than this saves. Set
parallel.micro_batch to each device's share of the batch to keep them few.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from wgan import losses


class LazyR1(losses.R1):
    steps: Tensor

    def __init__(self, penalty_weight: float, every: int = 16) -> None:
        super().__init__(every * penalty_weight)
        self.every = every
        # A buffer is saved, and counts each update once however many devices share it.
        self.register_buffer("steps", torch.tensor(0))

    def critic(self, D: losses.Critic, real: Tensor, fake: Tensor, eps: Tensor) -> losses.Terms:
        self.steps += 1
        if self.steps % self.every == 0:
            return super().critic(D, real, fake, eps)
        on_real, on_fake = D.both(real, fake)
        logistic = softplus(-on_real) + softplus(on_fake)
        return {"cost": logistic, "logistic": logistic}
