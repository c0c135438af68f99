"""Chooses the strategy for a run."""

from torch import nn

from wgan.config.plan import Plan
from wgan.parallel.ddp import DDP, FlatDDP
from wgan.parallel.devices import Layout
from wgan.parallel.dp import DP
from wgan.parallel.sliced import Sliced
from wgan.parallel.strategy import Mode, Single


def distribute(objective: nn.Module, trained: nn.Module, plan: Plan, layout: Layout) -> Mode:
    """The mode that the plan asks for. `trained` is the part of `objective` that gets gradients."""
    parallel = plan.config.parallel
    modes: dict[str, type[Mode]] = {
        "single": Single,
        "dp": DP,
        "ddp": FlatDDP if plan.graphed else DDP,
    }
    mode = Sliced if plan.sliced or parallel.exact else modes[parallel.name]
    return mode(objective, [w for w in trained.parameters() if w.requires_grad], plan, layout)
