"""Runs a loss on example inputs, and checks that it keeps its contract."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from wgan import UserError
from wgan.checks.behaviour import AutogradSpy
from wgan.checks.splitting import Pass
from wgan.config import Config
from wgan.core.objective import BoundCritic, Networks, loss_terms
from wgan.data.dataset import DataInfo
from wgan.losses import EXTRAS, Terms, extras_of
from wgan.networks import hints
from wgan.networks.adapter import Adapter, all_outputs
from wgan.networks.build import example
from wgan.system import user_code


class LossInputs(NamedTuple):
    real: Tensor
    fake: Tensor
    eps: Tensor
    latents: Tensor
    labels: Tensor | None


def example_inputs(config: Config, data: DataInfo, count: int) -> LossInputs:
    z, labels = example("generator", config.model, data, count)
    x, _ = example("critic", config.model, data, count)
    return LossInputs(x, x.flip(3).square(), x[:, :1, :1, :1], z, labels)


def both_terms(networks: Networks, inputs: LossInputs) -> Iterator[tuple[str, Terms]]:
    real, fake, eps, z, labels = inputs
    D = BoundCritic(networks, labels)
    yield "critic", loss_terms(D, real.detach().clone(), fake.detach().clone(), eps, z)
    fake = fake.detach().requires_grad_().clone()
    yield "generator", loss_terms(D, real.detach().clone(), fake, None, z)


def both_costs(networks: Networks, *inputs: Tensor | None) -> Tensor:
    """Return the critic's and the generator's cost, N×2, for the fields of `LossInputs`."""
    return torch.stack([t["cost"] for _, t in both_terms(networks, LossInputs._make(inputs))], 1)


def pass_of(role: str, networks: Networks) -> Pass:
    """Return the call that gives all that the loss can see of a network's output."""
    return all_outputs if role == "critic" and networks.own_loss else Adapter.__call__


def check_arguments(networks: Networks, config: Config) -> None:
    """Check that the loss asks only for what it can get, and that the critic learns any labels."""
    loss, conditional = networks.loss, config.model.conditional
    for role, given in ("critic", 4), ("generator", 3):
        for needed in hints.required_after(getattr(loss, role), given):
            problem = f"loss {config.loss.name}: {role}() needs `{needed}`"
            if needed not in EXTRAS:
                raise UserError(
                    f"{problem}, but a loss can ask only for {', '.join(EXTRAS)}. "
                    "Give it a default, or keep it in a buffer."
                )
            if needed == "labels" and not conditional:
                raise UserError(f"{problem}, which a run has only with model.conditional=true.")
    asks = "labels" in extras_of(loss.critic) + extras_of(loss.generator)
    if not (networks.critic.takes_labels or asks):
        raise UserError(
            "model.conditional=true, but neither the critic nor the loss takes the labels, so the "
            "generator would not learn them. Give the critic's forward a second argument, or the "
            "loss a parameter `labels`, as examples/classifier.py does."
        )


def check_terms(networks: Networks, config: Config, inputs: LossInputs) -> bool:
    """Check the loss's terms, and return whether it takes a gradient of its own."""
    name, count = f"loss {config.loss.name}", len(inputs.real)
    with AutogradSpy() as in_networks:
        networks.score(inputs.real, inputs.labels)
        networks.generate(inputs.latents, inputs.labels)
    spy, failure = AutogradSpy(), None
    try:
        with spy, hints.CallSpy() as calls:
            results = list(both_terms(networks, inputs))
    except Exception as error:  # the user's code
        hint = f"\n{hints.CUDA_HINT}" if calls.cuda else ""
        failure = UserError(f"{name} fails on {count} samples:\n{user_code.describe(error)}{hint}")
    if spy.backward and not in_networks.backward:
        raise UserError(
            f"{name} calls backward(), which adds to the real weights' gradients. Return the "
            "cost, and take inner gradients with D.input_gradient(x) or torch.autograd.grad."
        )
    if failure:
        raise failure
    for role, terms in results:
        _check_shapes(terms, f"{name}: {role}()", count)
        try:
            terms["cost"].sum().backward()
        except RuntimeError as error:
            cause = user_code.describe(error)
            if spy.grad and not _has_second_derivative(networks, inputs):
                raise UserError(
                    f"model.critic: the penalty differentiates it twice, which fails:\n{cause}\n"
                    "Replace that layer, or use loss=clip."
                ) from None
            raise UserError(
                f"{name}: the cost of {role}() cannot be differentiated:\n{cause}"
            ) from None
    return spy.grad and not in_networks.grad


def _check_shapes(terms: Terms, method: str, count: int) -> None:
    if not isinstance(terms, dict) or "cost" not in terms:
        raise UserError(f'{method} must return a dict, as {{"cost": ...}}.')
    for key, term in terms.items():
        if not isinstance(term, Tensor) or term.shape != (count,):
            got = f"shape {tuple(term.shape)}" if isinstance(term, Tensor) else "no tensor"
            hint = f" {hints.MEAN_HINT}" if isinstance(term, Tensor) and term.numel() == 1 else ""
            raise UserError(
                f"{method} must give each term one value for each sample, shape ({count},) here, "
                f"but {key!r} has {got}.{hint}"
            )
    if not terms["cost"].requires_grad:
        raise UserError(f"{method} gives a cost that does not depend on the networks.")


def _has_second_derivative(networks: Networks, inputs: LossInputs) -> bool:
    try:
        scores, slope = BoundCritic(networks, inputs.labels).with_gradient(inputs.real)
        (scores.sum() + slope.square().sum()).backward()
    except RuntimeError:
        return False
    return True
