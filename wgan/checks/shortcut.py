"""Probes whether a user's networks give the same results under `fast.Shortcut`."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from wgan.checks.behaviour import Behaviour
from wgan.checks.splitting import Inputs, Pass, outputs_of, reproduces, with_dealing
from wgan.core.objective import BoundCritic, Networks
from wgan.networks.adapter import all_outputs
from wgan.networks.build import copy_of

# The share of the largest value that may differ. Rounding can move a gradient across a ReLU's kink.
OUTPUT_TOLERANCE = 1e-4
GRADIENT_TOLERANCE = 1e-2


@dataclass(frozen=True)
class ShortcutProbe:
    """Compares each network under the shortcut with its plain self."""

    networks: Networks
    behaviours: dict[str, Behaviour]  # by role
    dealt: bool  # no draw of the run comes from a global generator

    def suits_critic(self, inputs: Inputs, penalised: bool, channels_last: bool) -> bool:
        run = partial(_critics_gradients, second=penalised)
        return self._agrees("critic", channels_last, run, inputs, GRADIENT_TOLERANCE)

    def suits_generator(self, inputs: Inputs) -> bool:
        trials = (Networks.generate, OUTPUT_TOLERANCE), (_generators_gradients, GRADIENT_TOLERANCE)
        return all(self._agrees("generator", True, run, inputs, share) for run, share in trials)

    def _agrees(
        self, role: str, channels_last: bool, run: Pass, inputs: Inputs, share: float
    ) -> bool:
        if getattr(self.networks, role).shipped:
            return True
        behaviour = self.behaviours[role]
        # torch's random numbers fill a tensor in memory order, so channels-last would move them.
        draws_by_torch = not self.dealt and (behaviour.why_not_dealt or behaviour.dealt)
        if behaviour.faults or (channels_last and draws_by_torch):
            return False
        tuned = copy_of(self.networks)
        tuned.tune(channels_last, one_pass=False, generator_shortcut=True)
        if self.dealt:
            run, inputs = with_dealing(run, inputs)
        return reproduces(outputs_of(self.networks, run, inputs), tuned, run, inputs, share)


def _critics_gradients(networks: Networks, x: Tensor, y: Tensor | None, second: bool) -> Tensor:
    """Return the critic's scores and weight gradients. With `second`, they include a penalty's."""
    D, weights = BoundCritic(networks, y), networks.critic.parameters()
    scores, slope = D.with_gradient(x) if second else (D(x), x)
    cost = scores.sum() + slope.square().sum()
    if networks.own_loss:  # it may use `D.outputs`
        cost = cost + networks.through_critic(partial(all_outputs, networks.critic), x, y).mean()
    trained = [weight for weight in weights if weight.requires_grad]
    found = torch.autograd.grad(cost, trained, materialize_grads=True)
    return torch.cat([part.flatten() for part in (scores, *found)])


def _generators_gradients(networks: Networks, z: Tensor, y: Tensor | None) -> Tensor:
    trained = [weight for weight in networks.generator.parameters() if weight.requires_grad]
    cost = networks.generate(z, y).square().sum()
    found = torch.autograd.grad(cost, trained, materialize_grads=True)
    return torch.cat([part.flatten() for part in found])
