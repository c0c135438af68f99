"""The one part of the migration from checkpoint format 3 that needs the run's networks."""

from wgan.checks.unused import unused_parameters_of
from wgan.config import Config
from wgan.core.objective import Networks
from wgan.data.dataset import DataInfo
from wgan.networks.build import ROLES, example
from wgan.run.checkpoint import Checkpoint


def with_all_optimizer_positions(
    saved: Checkpoint, networks: Networks, config: Config, data: DataInfo
) -> Checkpoint:
    """Up to format 3, an optimiser left out the parameters that a pass of 5 samples did not use."""
    optimizers = dict(saved["optimizers"])
    for role in ROLES:
        adapter = getattr(networks, role)
        if optimizers[role].get("skips_unreached") and not adapter.shipped:
            unused = unused_parameters_of(role, adapter, *example(role, config.model, data, 5))
            names = [name for name, w in adapter.network.named_parameters() if w.requires_grad]
            positions = [i for i, name in enumerate(names) if name not in unused]
            moments = {positions[i]: each for i, each in optimizers[role]["moments"].items()}
            optimizers[role] = optimizers[role] | {"moments": moments}
    return saved | {"optimizers": optimizers}
