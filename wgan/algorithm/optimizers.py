"""The optimisers that `train.optimizer` names."""

from typing import Any

import torch
from torch import Tensor, nn

from wgan.config.schema import Train

# From Muon (Jordan et al., 2024): repeated, this odd polynomial takes singular values to about 1.
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
ROUNDS = 4
THINNEST = 16


def make_optimizer(weights: list[nn.Parameter], train: Train) -> torch.optim.Optimizer:
    if train.optimizer == "rmsprop":
        return torch.optim.RMSprop(weights, train.lr, foreach=True)
    kind = Muon if train.optimizer == "muon" else torch.optim.AdamW
    fused = weights[0].device.type in ("cpu", "cuda")
    return kind(weights, train.lr, train.betas, weight_decay=train.weight_decay, fused=fused)


class Muon(torch.optim.AdamW):
    """Matrices step along their orthogonalised gradient, and all other weights as in Adam.

    A GAN's gradient is dominated by a few directions, and this gives the others an equal say.
    Unlike `torch.optim.Muon` it takes convolutions, has no momentum, which makes the game circle,
    and does not round to bfloat16, which would turn the devices' rounding into real differences.
    """

    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[0]
        matrices = [(w, w.grad) for w in group["params"] if w.grad is not None and _is_matrix(w)]
        overflowed = getattr(self, "found_inf", None)  # set by fp16's scaler, for fused optimisers
        with torch.no_grad():
            for weight, gradient in matrices:
                # In the weight's memory order, since the order of the columns makes no difference.
                order = 1 if weight.is_contiguous() else -1
                matrix = weight.movedim(1, order).view(len(weight), -1)
                change = _orthogonalised(gradient.movedim(1, order).reshape(matrix.shape))
                change.add_(matrix, alpha=group["weight_decay"])
                if overflowed is not None:
                    change = torch.where(overflowed.bool(), 0, change)
                matrix.sub_(change, alpha=group["lr"])
                weight.grad = None  # so that Adam leaves it alone
        return super().step(closure)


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
