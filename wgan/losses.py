"""The losses. Each is a class with the critic's and the generator's cost, and a YAML file.

A cost method takes some samples of the batch, and returns named terms with a value for each sample.
The term `cost` is minimised, and the other terms are logged. A loss never calls `backward`, so it
is correct under DataParallel and DDP.
"""

import inspect
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

Terms = dict[str, Tensor]
EXTRAS = ("labels", "latents", "G")  # a cost method gets each of these if it has such a parameter


def extras_of(method: Callable[..., Terms]) -> list[str]:
    parameters = inspect.signature(method).parameters
    return [name for name in EXTRAS if name in parameters]


def asks_for(loss: "Loss", extra: str) -> bool:
    """Whether either cost method has a parameter for this one of `EXTRAS`."""
    return extra in extras_of(loss.critic) + extras_of(loss.generator)


class Critic(Protocol):
    """The critic as a loss sees it, with any labels bound. Images are N×C×H×W, and scores are N.

    `BoundCritic` in core/objective.py implements it.
    """

    def __call__(self, x: Tensor) -> Tensor:
        """Return D(x). It can be differentiated once or twice, for x and for the weights."""

    def outputs(self, x: Tensor) -> Any:
        """Return all that the critic's `forward` returns, such as a tuple or a map of scores."""

    def both(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """Return D(a) and D(b), from one pass if that gives the same result."""

    def input_gradient(self, x: Tensor) -> Tensor:
        """Return ∇ₓD(x) for each sample, as a differentiable function of the weights."""

    def with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return D(x) and ∇ₓD(x) from one pass."""


class Loss(nn.Module):
    """The base class of all losses.

    `real` and `fake` are N×C×H×W, in the generator's range. `eps` is uniform, N×1×1×1.
    Both methods may also take `labels`, the `latents` of `fake`, and `G`, the generator.
    """

    def critic(self, D: Critic, real: Tensor, fake: Tensor, eps: Tensor) -> Terms:
        raise NotImplementedError("a loss needs a method critic(self, D, real, fake, eps)")

    def generator(self, D: Critic, real: Tensor, fake: Tensor) -> Terms:
        return {"cost": -D(fake)}

    def constrain(self, weights: list[nn.Parameter]) -> None:
        """Called with the critic's weights after each of its updates, to change them in place."""


class Penalized(Loss):
    def __init__(self, penalty_weight: float) -> None:
        super().__init__()
        self.weight = penalty_weight


class GradientPenalty(Penalized):
    """WGAN-GP (Gulrajani et al., 2017)."""

    def critic(self, D: Critic, real: Tensor, fake: Tensor, eps: Tensor) -> Terms:
        # Unlike the root of a sum of squares, `norm` has a finite gradient at 0.
        norm = D.input_gradient(torch.lerp(fake, real, eps)).flatten(1).norm(dim=1)
        penalty = self.penalty(norm)
        on_real, on_fake = D.both(real, fake)
        wasserstein = on_real - on_fake
        cost = self.weight * penalty - wasserstein
        return {"cost": cost, "wasserstein": wasserstein, "penalty": penalty, "gradient_norm": norm}

    def penalty(self, norm: Tensor) -> Tensor:
        return (norm - 1).square()


class LipschitzPenalty(GradientPenalty):
    """WGAN-LP (Petzka et al., 2018): only slopes above 1 are penalised."""

    def penalty(self, norm: Tensor) -> Tensor:
        return (norm - 1).relu().square()


class R1(Penalized):
    """The logistic loss with a penalty at real images (Mescheder et al., 2018). The weight is γ."""

    def critic(self, D: Critic, real: Tensor, fake: Tensor, eps: Tensor) -> Terms:
        on_real, slope = D.with_gradient(real)
        logistic = softplus(-on_real) + softplus(D(fake))
        penalty = slope.square().flatten(1).sum(1)
        cost = logistic + self.weight / 2 * penalty
        return {"cost": cost, "logistic": logistic, "penalty": penalty}

    def generator(self, D: Critic, real: Tensor, fake: Tensor) -> Terms:
        return {"cost": softplus(-D(fake))}


class R3GAN(Penalized):
    """The relativistic loss with R1 and R2 (Huang et al., 2024). The weight is γ."""

    def critic(self, D: Critic, real: Tensor, fake: Tensor, eps: Tensor) -> Terms:
        (on_real, at_real), (on_fake, at_fake) = D.with_gradient(real), D.with_gradient(fake)
        relativistic = softplus(on_fake - on_real)
        penalty = (at_real.square() + at_fake.square()).flatten(1).sum(1)
        cost = relativistic + self.weight / 2 * penalty
        return {"cost": cost, "relativistic": relativistic, "penalty": penalty}

    def generator(self, D: Critic, real: Tensor, fake: Tensor) -> Terms:
        return {"cost": softplus(D(real) - D(fake))}


class WeightClipping(Loss):
    """The original WGAN (Arjovsky et al., 2017)."""

    def __init__(self, clip: float) -> None:
        super().__init__()
        self.clip = clip

    def critic(self, D: Critic, real: Tensor, fake: Tensor, eps: Tensor) -> Terms:
        on_real, on_fake = D.both(real, fake)
        return {"cost": on_fake - on_real, "wasserstein": on_real - on_fake}

    def constrain(self, weights: list[nn.Parameter]) -> None:
        for weight in weights:
            weight.clamp_(-self.clip, self.clip)
