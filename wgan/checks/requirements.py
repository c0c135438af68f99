"""What the networks and the loss must satisfy. A failed check says what to change."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.modules.conv import _ConvNd

from wgan import UserError
from wgan.checks.behaviour import AutogradSpy
from wgan.config import Config
from wgan.config.findings import ProbeResult
from wgan.core.objective import BoundCritic, Networks, Objective
from wgan.data.batch import Batch
from wgan.data.dataset import DataInfo
from wgan.losses import Terms
from wgan.networks import hints
from wgan.networks.adapter import Adapter
from wgan.networks.build import ROLES, copy_of, example
from wgan.system import user_code


def why_uncapturable(
    networks: Networks, config: Config, probe: ProbeResult, data: DataInfo, count: int
) -> str | None:
    """Return why a graph cannot replay the networks and the loss, or None if it can.

    A graph replays fixed operations, so nothing may use a global generator or read a tensor's
    values. Tensors on the `meta` device have no values, so a pass there fails if one is read.
    """
    if probe.why_not_dealt or probe.faults:
        return probe.why_not_dealt or probe.faults[0].partition(". ")[0]
    (z, labels), (x, _) = (example(role, config.model, data, count) for role in ROLES)
    batch = Batch(x.byte(), z, labels=labels, keys=torch.arange(count) if probe.dealt else None)
    batches = batch._replace(eps=x[:, :1, :1, :1]), batch
    meta, subject = torch.device("meta"), copy_of(networks).to("meta")
    try:
        with meta:
            for role, batch in zip(("critic", "generator"), batches, strict=True):
                Objective(subject, role, config).terms(batch.to(meta))
            with torch.no_grad():
                subject.loss.constrain(list(subject.critic.parameters()))
    except Exception as error:  # the user's code
        cause = str(error).partition("\n")[0]
        return (
            "the networks or the loss read a tensor's values, as .item(), .tolist() and "
            f"`if tensor` do, or keep a tensor outside their parameters and buffers ({cause})"
        )
    return None


def require_called_convolutions(network: Adapter, x: Tensor, y: Tensor | None) -> None:
    network = copy_of(network)
    idle = {m for m in network.modules() if isinstance(m, _ConvNd) and m.bias is None}
    for layer in idle:
        layer.register_forward_pre_hook(lambda layer, _: idle.discard(layer))
    network(x, y)
    if idle:
        raise UserError(
            f"log.gradients=true watches each convolution's output, but {idle.pop()} has no bias "
            "and is never called as a layer. Call it, or turn log.gradients off."
        )


def loss_terms(
    networks: Networks, real: Tensor, fake: Tensor, eps: Tensor, labels: Tensor | None
) -> Iterator[tuple[str, Terms]]:
    D = BoundCritic(networks, labels)
    yield "critic", networks.loss.critic(D, real.detach().clone(), fake.detach().clone(), eps)
    fake = fake.detach().requires_grad_().clone()
    yield "generator", networks.loss.generator(D, real.detach().clone(), fake)


def check_loss(
    networks: Networks, config: Config, inputs: tuple[Tensor, Tensor, Tensor], y: Tensor | None
) -> bool:
    """Check the loss's terms, and return whether it takes a gradient of the critic."""
    name, count = f"loss {config.loss.name}", len(inputs[0])
    for role, given in ("critic", 4), ("generator", 3):
        for needed in hints.required_after(getattr(networks.loss, role), given):
            raise UserError(
                f"{name}: {role}() needs `{needed}`, which the trainer does not pass. "
                "Give it a default."
            )
    with AutogradSpy() as in_critic:
        networks.score(inputs[0], y)
    spy, failure = AutogradSpy(), None
    try:
        with spy, hints.CallSpy() as calls:
            results = list(loss_terms(networks, *inputs, y))
    except Exception as error:  # the user's code
        hint = f"\n{hints.CUDA_HINT}" if calls.cuda else ""
        failure = UserError(f"{name} fails on {count} samples:\n{user_code.describe(error)}{hint}")
    if spy.backward and not in_critic.backward:
        raise UserError(
            f"{name} calls backward(), which adds to the real weights' gradients. Return the "
            "cost, and take inner gradients with D.input_gradient(x) or torch.autograd.grad."
        )
    if failure:
        raise failure
    for role, terms in results:
        if not isinstance(terms, dict) or "cost" not in terms:
            raise UserError(f'{name}: {role}() must return a dict, as {{"cost": ...}}.')
        for key, term in terms.items():
            if not isinstance(term, Tensor) or term.shape != (count,):
                got = f"shape {tuple(term.shape)}" if isinstance(term, Tensor) else "no tensor"
                is_mean = isinstance(term, Tensor) and term.numel() == 1
                raise UserError(
                    f"{name}: each term of {role}() must have one value for each sample, shape "
                    f"({count},) here, but {key!r} has {got}. {hints.MEAN_HINT * is_mean}".rstrip()
                )
        if not terms["cost"].requires_grad:
            raise UserError(f"{name}: the cost of {role}() does not depend on the networks.")
        try:
            terms["cost"].sum().backward()
        except RuntimeError as error:
            cause = user_code.describe(error)
            if spy.grad and not _has_second_derivative(networks, inputs[0], y):
                raise UserError(
                    f"model.critic: the penalty differentiates it twice, which fails:\n{cause}\n"
                    "Replace that layer, or use loss=clip."
                ) from None
            raise UserError(
                f"{name}: the cost of {role}() cannot be differentiated:\n{cause}"
            ) from None
    return spy.grad and not in_critic.grad


def _has_second_derivative(networks: Networks, x: Tensor, y: Tensor | None) -> bool:
    try:
        scores, slope = BoundCritic(networks, y).with_gradient(x)
        (scores.sum() + slope.square().sum()).backward()
    except RuntimeError:
        return False
    return True


def require_sample_per_device(config: Config, probe: ProbeResult, devices: int) -> None:
    if config.train.batch_size < devices and not (probe.sliced or config.parallel.exact):
        raise UserError(
            f"train.batch_size is {config.train.batch_size}, fewer samples than the {devices} "
            f"devices. It is the global batch: make it at least {devices}, or use fewer devices."
        )
