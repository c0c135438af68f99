"""Finds the parameters that a network does not use for every sample."""

import torch
from torch import Tensor

from wgan import UserError
from wgan.checks.behaviour import CALLS_BACKWARD, AutogradSpy
from wgan.checks.loss import pass_of
from wgan.checks.splitting import Pass
from wgan.core.objective import Networks
from wgan.networks.adapter import Adapter
from wgan.networks.build import copy_of
from wgan.system import user_code
from wgan.system.seeding import seed_globals


def unused_parameters_of(
    role: str, network: Adapter, x: Tensor, y: Tensor | None, run: Pass = Adapter.__call__
) -> tuple[str, ...]:
    """Return the names of the trainable parameters that this input's output does not depend on."""
    subject = copy_of(network)
    # In a copy, a lambda that has captured `self` still reaches the original's weights.
    both = *subject.network.named_parameters(), *network.network.named_parameters()
    weights = {weight: name for name, weight in both if weight.requires_grad}
    with AutogradSpy() as spy:
        output = run(subject, x, y)
    if not (weights and output.requires_grad):
        raise UserError(f"model.{role}: its output depends on no trainable weight.")
    try:
        gradients = torch.autograd.grad(output.sum(), list(weights), allow_unused=True)
    except RuntimeError as error:
        if spy.backward:
            raise UserError(f"the {role} {CALLS_BACKWARD}") from None
        raise UserError(
            f"model.{role} cannot be differentiated:\n{user_code.describe(error)}"
        ) from None
    used = {n for n, grad in zip(weights.values(), gradients, strict=True) if grad is not None}
    return tuple(name for name in dict.fromkeys(weights.values()) if name not in used)


def sometimes_unused(
    role: str, networks: Networks, two: tuple[Tensor, Tensor | None], count: int
) -> tuple[str, ...]:
    """Return the parameters that at least one of two samples does not use.

    Unused parameters get no weight decay, so the answer must not depend on `count`. Each pass
    therefore holds copies of one sample.
    """
    (x, y), network, run = two, getattr(networks, role), pass_of(role, networks)
    missed: list[str] = []
    for rows in [0] * count, [1] * count:
        seed_globals(0)
        missed += unused_parameters_of(role, network, x[rows], y if y is None else y[rows], run)
    return tuple(dict.fromkeys(missed))
