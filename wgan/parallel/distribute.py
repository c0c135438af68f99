"""Chooses the strategy for a run."""

from torch import nn

from wgan.config.plan import Plan
from wgan.parallel.ddp import DDP, FlatDDP
from wgan.parallel.devices import Layout
from wgan.parallel.dp import DP
from wgan.parallel.sliced import Sliced
from wgan.parallel.strategy import Single, Strategy


def distribute(objective: nn.Module, trained: nn.Module, plan: Plan, layout: Layout) -> Strategy:
    """The mode that the plan asks for. `trained` is the part of `objective` that gets gradients."""
    parallel = plan.config.parallel
    strategies: dict[str, type[Strategy]] = {
        "single": Single,
        "dp": DP,
        "ddp": FlatDDP if plan.graphed else DDP,
    }
    strategy = Sliced if plan.sliced or parallel.exact else strategies[parallel.name]
    return strategy(objective, [w for w in trained.parameters() if w.requires_grad], plan, layout)
