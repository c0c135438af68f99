"""The optimisers that `train.optimizer` names.

They call torch's update rules without its `Optimizer` class, which imports the whole compiler:
140 MB and some seconds for each worker.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from wgan.config.schema import Train

Moments = dict[int, dict[str, Tensor]]  # by the weight's position, as torch saves them
EPS = 1e-8
# From Muon (Jordan et al., 2024): repeated, this odd polynomial takes singular values to about 1.
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
ROUNDS = 4
THINNEST = 16


class Optimizer(ABC):
    MOMENTS: tuple[str, ...]
    fused = False

    def __init__(self, weights: list[nn.Parameter], train: Train) -> None:
        self.weights, self.train = weights, train
        self.moments: Moments = {}
        self.param_groups = [{"params": weights}]  # where fp16's scaler looks for the gradients

    @abstractmethod
    def step(self, rate: float) -> None:
        """Move the weights that have a gradient."""

    def load(self, saved: Moments) -> None:
        self.moments = {}
        for position, moments in saved.items():
            for name, moment in self._moments_of(position).items():
                moment.copy_(moments[name])

    def _moments_of(self, position: int) -> dict[str, Tensor]:
        if position not in self.moments:
            weight = self.weights[position]
            # Fused Adam walks raw memory, so each moment needs its weight's memory format.
            self.moments[position] = {name: torch.zeros_like(weight) for name in self.MOMENTS}
            where = weight.device if self.fused else "cpu"
            self.moments[position]["step"] = torch.zeros((), dtype=torch.float32, device=where)
        return self.moments[position]

    def _lists(self) -> dict[str, list[Tensor]]:
        """The weights that have a gradient, those gradients, and each kind of moment."""
        rows = [
            {"weight": weight, "gradient": weight.grad, **self._moments_of(position)}
            for position, weight in enumerate(self.weights)
            if weight.grad is not None
        ]
        names = ("weight", "gradient", "step", *self.MOMENTS)
        return {name: [row[name] for row in rows] for name in names}


class RMSprop(Optimizer):
    MOMENTS = ("square_avg",)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        lists = self._lists()
        rmsprop(
            params=lists["weight"],
            grads=lists["gradient"],
            square_avgs=lists["square_avg"],
            grad_avgs=[],
            momentum_buffer_list=[],
            state_steps=lists["step"],
            foreach=True,
            lr=rate,
            alpha=0.99,
            eps=EPS,
            weight_decay=0,
            momentum=0,
            centered=False,
        )


class Adam(Optimizer):
    MOMENTS = ("exp_avg", "exp_avg_sq")
    # fp16's scaler then sets `grad_scale` and `found_inf` for a step, and does not wait for them.
    _step_supports_amp_scaling = True
    found_inf: Tensor | None = None

    def __init__(self, weights: list[nn.Parameter], train: Train) -> None:
        super().__init__(weights, train)
        self.fused = weights[0].device.type in ("cpu", "cuda")

    @torch.no_grad()
    def step(self, rate: float) -> None:
        lists = self._lists()
        adam(
            params=lists["weight"],
            grads=lists["gradient"],
            exp_avgs=lists["exp_avg"],
            exp_avg_sqs=lists["exp_avg_sq"],
            max_exp_avg_sqs=[],
            state_steps=lists["step"],
            fused=self.fused,
            grad_scale=getattr(self, "grad_scale", None),
            found_inf=self.found_inf,
            lr=rate,
            beta1=self.train.betas[0],
            beta2=self.train.betas[1],
            eps=EPS,
            weight_decay=self.train.weight_decay,
            decoupled_weight_decay=True,
            amsgrad=False,
            maximize=False,
        )


class Muon(Adam):
    """Matrices step along their orthogonalised gradient, and all other weights as in Adam.

    A GAN's gradient is dominated by a few directions, and this gives the others an equal say.
    Unlike `torch.optim.Muon` it takes convolutions, has no momentum, which makes the game circle,
    and does not round to bfloat16, which would turn the devices' rounding into real differences.
    """

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for weight in self.weights:
            if weight.grad is None or not _is_matrix(weight):
                continue
            # In the weight's memory order, since the order of the columns makes no difference.
            order = 1 if weight.is_contiguous() else -1
            matrix = weight.movedim(1, order).view(len(weight), -1)
            change = _orthogonalised(weight.grad.movedim(1, order).reshape(matrix.shape))
            change.add_(matrix, alpha=self.train.weight_decay)
            if self.found_inf is not None:
                change = torch.where(self.found_inf.bool(), 0, change)
            matrix.sub_(change, alpha=rate)
            weight.grad = None  # so that Adam leaves it alone
        super().step(rate)


OPTIMIZERS: dict[str, type[Optimizer]] = {"muon": Muon, "adam": Adam, "rmsprop": RMSprop}


def _is_matrix(weight: Tensor) -> bool:
    return weight.dim() > 1 and min(len(weight), weight[0].numel()) >= THINNEST


def _orthogonalised(gradient: Tensor) -> Tensor:
    """The gradient with its singular values evened out, and entries of about 1 like Adam's step.

    The rounds work on the small Gram matrix, so the gradient itself is multiplied only twice.
    """
    wide = gradient.shape[0] <= gradient.shape[1]
    gram = gradient @ gradient.T if wide else gradient.T @ gradient
    size = gram.diagonal().sum() + 1e-18
    gram = gram / size
    a, b, c = NEWTON_SCHULZ
    whitener = None
    for round_ in range(ROUNDS):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        whitener = factor if whitener is None else factor @ whitener
        if round_ < ROUNDS - 1:
            gram = factor @ gram @ factor
    assert whitener is not None
    whitener = whitener * (max(gradient.shape) / size).sqrt()
    return whitener @ gradient if wide else gradient @ whitener.T
