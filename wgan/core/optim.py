"""The optimisers that `train.optimizer` names: torch's, and Muon."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wgan.config import Config
from wgan.system import kernel_launches

# From Muon (Jordan et al., 2024). Iterating this odd polynomial takes singular values to about 1.
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
ROUNDS = 4
MIN_MATRIX_SIDE = 16
SMALL = 64  # Gram matrices up to this side are padded with zeros, so that they can be batched


def optimizer_for(
    weights: list[nn.Parameter], config: Config, graphed: bool = False
) -> torch.optim.Optimizer:
    """Build the config's optimiser. Its caller sets the learning rate before each step."""
    train, device = config.train, weights[0].device
    capturable = graphed and device.type == "cuda"
    if train.optimizer == "rmsprop":
        return torch.optim.RMSprop(weights, foreach=True, capturable=capturable)
    muon = train.optimizer == "muon"
    # fp16's scaler expects a fused optimiser to skip an overflowing step, and Muon's does not.
    fused = device.type != "meta" and not (muon and config.precision == "fp16")
    return (Muon if muon else torch.optim.AdamW)(
        weights,
        betas=train.betas,
        weight_decay=train.weight_decay,
        fused=fused,
        foreach=not fused,
        capturable=capturable,
    )


def load_moments(optimizer: torch.optim.Optimizer, moments: dict[int, dict[str, Tensor]]) -> None:
    """Load an optimiser's state, by parameter position. Its settings stay those of the config."""
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    for weight, state in optimizer.state.items():
        for name in state.keys() - {"step"}:
            # Fused Adam walks raw memory, so each moment needs its weight's memory format.
            state[name] = torch.empty_like(weight).copy_(state[name])


class Muon(torch.optim.AdamW):
    """Matrices step along their orthogonalised gradient, and all other weights as in AdamW.

    A few directions dominate a GAN's gradient, and orthogonalising gives all directions equal
    weight. Unlike `torch.optim.Muon`, this class takes convolutions. It has no momentum, which
    makes a GAN oscillate. It does not round to bfloat16, which would amplify rounding differences
    between devices.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        alike = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None and _is_matrix(weight):
                matrix, gradient = _as_matrices(weight, weight.grad)
                alike[max(len(matrix), SMALL)].append((matrix, gradient))
                weight.grad = None  # so that AdamW skips this weight
        tasks = [partial(_step_matrices, pairs, group) for pairs in alike.values()]
        _side_by_side([*tasks, super().step], group["params"][0].device)


def _side_by_side(tasks: list[Callable[[], object]], device: torch.device) -> None:
    """Run independent tasks. In a CUDA graph each gets a stream, since none fills the GPU."""
    if not kernel_launches.are_cheap():
        for task in tasks:
            task()
        return
    main = torch.cuda.current_stream(device)
    streams = [_stream(device, index) for index in range(len(tasks))]
    for task, stream in zip(tasks, streams, strict=True):
        stream.wait_stream(main)
        with torch.cuda.stream(stream):
            task()
    for stream in streams:
        main.wait_stream(stream)


@cache
def _stream(device: torch.device, index: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _step_matrices(pairs: list[tuple[Tensor, Tensor]], group: dict[str, Any]) -> None:
    """Move each matrix along its orthogonalised gradient."""
    matrices, gradients = map(list, zip(*pairs, strict=True))
    lr = group["lr"] if isinstance(group["lr"], float) else group["lr"].to(matrices[0])
    if group["weight_decay"]:
        torch._foreach_mul_(matrices, 1 - lr * group["weight_decay"])
    for (matrix, gradient), orthogonalizer in zip(
        pairs, _orthogonalizers(gradients, lr), strict=True
    ):
        side, length = matrix.shape
        # The step's entries are about `lr` in size, like Adam's.
        _subtract(matrix, orthogonalizer[:side, :side], gradient, alpha=length**0.5)


def _is_matrix(weight: Tensor) -> bool:
    return weight.dim() > 1 and min(len(weight), weight.numel() // len(weight)) >= MIN_MATRIX_SIDE


def _as_matrices(weight: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Reshape both to matrices with no more rows than columns. The first is a view of `weight`."""
    order = sorted(range(1, weight.dim()), key=lambda dim: -weight.stride()[dim])
    matrix = weight.permute(0, *order).view(len(weight), -1)
    gradient = gradient.permute(0, *order).reshape(matrix.shape)
    return (matrix, gradient) if matrix.shape[0] <= matrix.shape[1] else (matrix.T, gradient.T)


def _subtract(matrix: Tensor, a: Tensor, b: Tensor, alpha: float) -> None:
    if matrix.is_contiguous():
        matrix.addmm_(a, b, alpha=-alpha)
    else:
        matrix.T.addmm_(b.T, a.T, alpha=-alpha)


def _orthogonalizers(gradients: list[Tensor], lr: float | Tensor) -> Tensor:
    """For each gradient, return the matrix that takes its singular values to about `lr`.

    The iterations work on the small Gram matrices, so a gradient itself is multiplied only twice.
    """
    side = max(map(len, gradients))
    grams = [gradient @ gradient.T for gradient in gradients]
    gram = torch.stack([F.pad(g, (0, side - len(g)) * 2) if len(g) < side else g for g in grams])
    size = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-18
    gram = gram / size
    a, b, c = NEWTON_SCHULZ
    constant, orthogonalizer = torch.diag(gram.new_full((side,), a)), None
    for round_ in range(ROUNDS):
        factor = torch.add(constant, gram, alpha=b).baddbmm_(gram, gram, alpha=c)
        orthogonalizer = factor if orthogonalizer is None else factor @ orthogonalizer
        if round_ < ROUNDS - 1:
            gram = factor @ gram @ factor
    assert orthogonalizer is not None
    return orthogonalizer * (lr * size.rsqrt())
