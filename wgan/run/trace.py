"""A few iterations with nothing written to disk, and how two of those differ."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from wgan import checkpoint
from wgan.config import Config
from wgan.data import DataInfo, Dataset, load_data
from wgan.parallel.world import World
from wgan.prepare import set_up
from wgan.run.health import check_weights

ITERATIONS = 5

# Everything that is compared, in the order in which training produced it.
Trace = dict[str, Tensor]


def trace_run(world: World, config: Config, data: Dataset) -> Trace:
    """Every iteration's costs, and the weights and buffers after the first and the last."""
    gan = set_up(world, config, data)
    trace: Trace = {}
    while gan.iteration < ITERATIONS:
        gan.step()
        seen = {name: torch.tensor(cost, dtype=torch.float64) for name, cost in gan.costs().items()}
        if gan.iteration in (1, ITERATIONS):
            state = {key: value for key, value in gan.state_dict().items() if key != "optimizers"}
            seen = dict(checkpoint.tensors(checkpoint.portable(state))) | seen
        trace |= {f"{name} at iteration {gan.iteration}": value for name, value in seen.items()}
    check_weights(gan)
    return trace


def trace_runs(world: World, configs: list[Config], info: DataInfo) -> list[Trace]:
    """For workers, which take seconds to start."""
    data = load_data(configs[0].data, info)
    return [trace_run(world, config, data) for config in configs]


def first_gradients(config: Config, data: Dataset) -> Trace:
    """Both networks' gradients on the first batches, before any update."""
    gan, trace = set_up(World(), config, data), {}
    batches = {"critic": gan.draws.for_critic(0, 0), "generator": gan.draws.for_generator(0)}
    for role, player in gan.players.items():
        player.mode.backward(batches[role], player.one)
        for name, weight in player.network.named_parameters():
            if weight.grad is not None:
                trace[f"the gradient of {role}.{name}"] = weight.grad.cpu().clone()
    return trace


@dataclass(frozen=True)
class Difference:
    largest: float
    first: str | None  # the first entry that is further off than the tolerance


def compare(expected: Trace, actual: Trace, tolerance: float) -> Difference:
    gaps = {name: _gap(expected.get(name), actual.get(name)) for name in expected | actual}
    first = next((name for name, gap in gaps.items() if gap > tolerance), None)
    return Difference(max(gaps.values()), first)


def _gap(a: Tensor | None, b: Tensor | None) -> float:
    if a is None or b is None or a.shape != b.shape:
        return math.inf
    gaps = torch.where(a == b, 0, a.double() - b.double()).abs().nan_to_num(math.inf, math.inf)
    return float(gaps.max()) if gaps.numel() else 0.0
