"""Stateless networks to probe a loss with, so that whatever the probes find is the loss's."""

from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from wgan.core.objective import Networks
from wgan.networks.adapter import Adapter
from wgan.networks.build import copy_of


def with_stand_ins(networks: Networks, x: Tensor, z: Tensor, labels: Tensor | None) -> Networks:
    """Pair the loss with stand-ins whose outputs have the shapes of the real networks'."""
    outputs = copy_of(networks.critic).outputs(x, labels)
    generator = Adapter(_StandIn(z, x), z.shape[1:], x.shape[1:], shipped=False)
    critic = Adapter(_StandIn(x, outputs), x.shape[1:], (), shipped=False)
    critic.score_map, critic.takes_labels = networks.critic.score_map, networks.critic.takes_labels
    return Networks(generator, critic, networks.loss)


class _StandIn(nn.Module):
    """Fills the tensors of an example output with a smooth function of each sample's input.

    Its gradient differs between samples, and its values suit a loss that takes probabilities.
    """

    def __init__(self, inputs: Tensor, outputs: Any) -> None:
        super().__init__()
        self.count, self.outputs = len(inputs), tree_map_only(Tensor, Tensor.detach, outputs)
        self.level = nn.Sequential(nn.Linear(inputs[0].numel(), 4), nn.Tanh(), nn.Linear(4, 1))

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Any:
        level = self.level(x.flatten(1))

        def like(example: Tensor) -> Tensor:
            if (example.shape[:1] or (1,)) != (self.count,):  # it has no row for each sample
                return example
            first = example.reshape(self.count, -1)[:1]
            rows = (4 * level + first.tanh()).sigmoid() if first.is_floating_point() else first
            return rows.expand(len(x), -1).reshape(len(x), *example.shape[1:]).contiguous()

        return tree_map_only(Tensor, like, self.outputs)
