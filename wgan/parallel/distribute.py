"""Chooses the strategy for a run."""

from torch import nn

from wgan.config import Config
from wgan.config.findings import ProbeResult
from wgan.parallel.ddp import DDP, FlatDDP
from wgan.parallel.devices import Layout
from wgan.parallel.dp import DP
from wgan.parallel.graph_choice import uses_graph
from wgan.parallel.sliced import Sliced
from wgan.parallel.strategy import Single, Strategy


def distribute(
    objective: nn.Module, trained: nn.Module, config: Config, probe: ProbeResult, layout: Layout
) -> Strategy:
    """Return the run's strategy. `trained` is the part of `objective` that gets gradients."""
    parallel = config.parallel
    strategies: dict[str, type[Strategy]] = {
        "single": Single,
        "dp": DP,
        "ddp": FlatDDP if uses_graph(config, probe, layout) else DDP,
    }
    strategy = Sliced if probe.sliced or parallel.exact else strategies[parallel.name]
    return strategy(
        objective, [w for w in trained.parameters() if w.requires_grad], config, probe, layout
    )
