"""Runs a loss on example inputs, and checks that it keeps its contract."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from wgan import UserError
from wgan.checks.behaviour import AutogradSpy
from wgan.checks.splitting import Pass
from wgan.checks.stand_ins import with_stand_ins
from wgan.config import Config
from wgan.core.objective import BoundCritic, Networks, loss_terms
from wgan.data.dataset import DataInfo
from wgan.losses import EXTRAS, Terms, asks_for, extras_of
from wgan.networks import hints
from wgan.networks.adapter import Adapter, all_outputs
from wgan.networks.build import example
from wgan.system import user_code

POSITIONAL = {"critic": ("D", "real", "fake", "eps"), "generator": ("D", "real", "fake")}
LATER_STEPS = 64  # how far the probes follow a loss that counts its steps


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
    for role, given in POSITIONAL.items():
        method = getattr(loss, role)
        try:
            inspect.signature(method).bind_partial(*given, **dict.fromkeys(extras_of(method)))
        except TypeError:
            raise UserError(
                f"loss {config.loss.name}: the parameters of {role}() must begin "
                f"(self, {', '.join(given)})."
            ) from None
        for needed in hints.required_after(method, len(given)):
            problem = f"loss {config.loss.name}: {role}() needs `{needed}`"
            if needed not in EXTRAS:
                raise UserError(
                    f"{problem}, but a loss can ask only for {', '.join(EXTRAS)}. "
                    "Give it a default, or keep it in a buffer."
                )
            if needed == "labels" and not conditional:
                raise UserError(f"{problem}, which a run has only with model.conditional=true.")
    if not (networks.critic.takes_labels or asks_for(loss, "labels")):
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
        works, images = partial(_works_on, networks, inputs), inputs.real.shape[1:]
        hint = hints.CUDA_HINT if calls.cuda else hints.batch_size_hint(works, str(error), images)
        lines = f"{name} fails on {count} samples:", user_code.describe(error), hint
        failure = UserError("\n".join(filter(None, lines)))
    if spy.backward and not in_networks.backward:
        raise UserError(
            f"{name} calls backward(), which adds to the real weights' gradients. Return the "
            "cost, and take inner gradients with D.input_gradient(x) or torch.autograd.grad."
        )
    if failure:
        raise failure
    problem = None
    for role, terms in results:
        _check_shapes(terms, f"{name}: {role}()", count)
        try:
            terms["cost"].sum().backward()
        except RuntimeError as error:
            problem = f"the cost of {role}() cannot be differentiated:\n{user_code.describe(error)}"
    penalises_later = not spy.grad and _takes_gradient_later(networks, inputs)
    if penalises_later or (problem and spy.grad):
        _require_second_derivative(networks, inputs)
    if problem:
        raise UserError(f"{name}: {problem}")
    return penalises_later or (spy.grad and not in_networks.grad)


def _takes_gradient_later(networks: Networks, inputs: LossInputs) -> bool:
    """Whether a loss with buffers has a penalty in a later step. Stand-ins make that quick."""
    if next(networks.loss.buffers(), None) is None:
        return False
    subject = with_stand_ins(networks, inputs.real, inputs.latents, inputs.labels)
    with AutogradSpy() as spy:
        for _ in range(LATER_STEPS):
            before = [buffer.clone() for buffer in subject.loss.buffers()]
            next(both_terms(subject, inputs))  # the critic's
            if spy.grad or all(map(torch.equal, before, subject.loss.buffers())):
                break
    return spy.grad


def _works_on(networks: Networks, inputs: LossInputs, count: int) -> bool:
    rows = torch.arange(count) % len(inputs.real)
    with suppress(Exception):  # the user's code
        both_costs(networks, *(x if x is None else x[rows] for x in inputs))
        return True
    return False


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


def _require_second_derivative(networks: Networks, inputs: LossInputs) -> None:
    try:
        scores, slope = BoundCritic(networks, inputs.labels).with_gradient(inputs.real)
        (scores.sum() + slope.square().sum()).backward()
    except RuntimeError as error:
        raise UserError(
            "model.critic: the penalty differentiates it twice, which fails:\n"
            f"{user_code.describe(error)}\nReplace that layer, or use loss=clip."
        ) from None
