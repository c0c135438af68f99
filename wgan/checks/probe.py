"""The probes: trial passes through copies of the networks and the loss, before training.

They find out how the user's code can be trained, and turn a mistake in it into an error before any
run folder is written.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from wgan import UserError
from wgan.checks.batch_norm import batch_norms, is_batch_norm, require_usable_batch_norm
from wgan.checks.behaviour import CALLS_BACKWARD, AutogradSpy, Behaviour, examine
from wgan.checks.requirements import (
    check_loss,
    loss_terms,
    require_called_convolutions,
    why_uncapturable,
)
from wgan.checks.shortcut import ShortcutProbe
from wgan.config import Config
from wgan.config.classes import is_shipped
from wgan.config.findings import ProbeResult
from wgan.config.job import Job
from wgan.core.build import build_networks, probe_size
from wgan.core.objective import Networks
from wgan.data.dataset import DataInfo
from wgan.networks.adapter import Adapter
from wgan.networks.build import ROLES, copy_of, example
from wgan.parallel.graph_choice import wants_graph
from wgan.system import user_code
from wgan.system.seeding import seed_globals


def run_probes(job: Job, data: DataInfo) -> ProbeResult:
    """Try the job's networks and loss on the CPU, and refuse what cannot train."""
    config = job.config
    if config.model.conditional and len(data.classes) < 2:
        raise UserError(
            "model.conditional=true needs two classes or more: give each image one whole number "
            "or name, as by a subfolder of data.root, `labels` in a .npz, or (image, label) pairs."
        )
    networks, count = build_networks(config, data), probe_size(config)
    if not networks.critic.takes_labels:
        raise UserError("model.conditional=true, but neither the critic nor the loss takes labels.")
    require_usable_batch_norm(config, networks)
    may_avoid_slices = not job.saved or job.saved["dealt"] is not None
    result = _probe(networks, config, data, count, may_avoid_slices)
    if job.saved:  # a run keeps the slices that it began with, or the lack of them
        result = replace(result, sliced=job.saved["sliced"])
    elif result.dealt and (config.parallel.micro_batch or config.parallel.exact):
        key = "exact" if config.parallel.exact else "micro_batch"
        reason = f"the {result.dealt[0]} draws random numbers under parallel.{key}"
        result = replace(result, sliced=True, reasons=result.reasons or (reason,))
    if wants_graph(config) and config.precision != "fp16":
        cause = why_uncapturable(networks, config, result, data, count)
        if cause and config.compile is True:
            raise UserError(f"compile=true cannot capture this run, since {cause}. Leave it out.")
        result = replace(result, uncapturable=cause)
    return result


def _probe(
    original: Networks, config: Config, data: DataInfo, count: int, may_avoid_slices: bool
) -> ProbeResult:
    """`count` is the number of samples in a pass."""
    unused_parameters = {
        role: _sometimes_unused(
            role, getattr(original, role), example(role, config.model, data, 2), count
        )
        for role in ROLES
    }
    networks = _without_zero_weights(original)
    z, labels = example("generator", config.model, data, count)
    x, _ = example("critic", config.model, data, count)
    if config.log.gradients:
        require_called_convolutions(networks.generator, z, labels)
        require_called_convolutions(networks.critic, x, labels)
    has_norms = any(batch_norms(getattr(networks, role)) for role in ROLES)
    critic_norms = batch_norms(networks.critic.network)
    for layer in networks.modules():
        if is_batch_norm(layer):  # the strategies handle BatchNorm themselves, so hide it
            layer.eval().running_mean = torch.zeros(layer.num_features)
            layer.running_var = torch.ones(layer.num_features)

    pair = x, x.flip(3).square(), x[:, :1, :1, :1]  # real, fake, eps
    differentiates = check_loss(copy_of(networks), config, pair, labels)
    if differentiates and critic_norms:
        raise UserError(
            f"the critic has BatchNorm (layer {critic_norms[0]}), which makes each score depend on "
            "the other samples, while the penalty is on each sample's own gradient. Use a norm "
            "over each sample: model.critic.norm=group, or nn.GroupNorm."
        )
    found = {
        "generator": examine(networks.generator, Adapter.__call__, (z, labels), may_avoid_slices),
        "critic": examine(networks.critic, Adapter.__call__, (x, labels), may_avoid_slices),
        # Probe the loss with a stateless critic, so that any randomness found is the loss's.
        "loss": examine(
            _with_plain_critic(networks, data), _both_costs, (*pair, None), may_avoid_slices
        ),
    }
    critic = found["critic"]
    writers = tuple(who for who in found if found[who].weight_only_buffers)
    drawers = tuple(who for who in found if found[who].dealt)
    if (critic.dealt or critic.weight_only_buffers) and not is_shipped(str(config.loss.target)):
        # A loss may give the critic other rows than the samples, or call it once for each.
        both = Networks(networks.critic, networks.critic, networks.loss)
        together = examine(both, _both_costs, (*pair, labels), may_avoid_slices)
        if together.why_not_dealt or not (critic.reasons or found["loss"].reasons):
            found["loss with this critic"] = together
    why_not_dealt = next(
        (f"the {who} {b.why_not_dealt}" for who, b in found.items() if b.why_not_dealt), None
    )

    shortcut = ShortcutProbe(networks, found, dealt=not why_not_dealt)
    channels_last = shortcut.suits_critic((x, labels), differentiates, channels_last=True)
    return ProbeResult(
        may_avoid_slices=may_avoid_slices,
        dealt=() if why_not_dealt else drawers,
        why_not_dealt=why_not_dealt,
        weight_only_buffers=writers,
        reasons=tuple(f"the {who} {what}" for who in found for what in found[who].reasons),
        faults=tuple(f"the {who} {what}" for who in found for what in found[who].faults),
        sliced=any(behaviour.reasons for behaviour in found.values()),
        batch_norm=has_norms,
        shortcut=channels_last or shortcut.suits_critic((x, labels), differentiates, False),
        channels_last=channels_last,
        one_pass=critic == Behaviour() and not critic_norms,
        generator_shortcut=shortcut.suits_generator((z, labels)),
        unused_parameters=unused_parameters,
        pixel_range=output_range(original.generator, z, labels),
    )


def unused_parameters_of(
    role: str, network: Adapter, x: Tensor, y: Tensor | None
) -> tuple[str, ...]:
    """Return the names of the trainable parameters that this input's output does not depend on."""
    subject = copy_of(network)
    # In a copy, a lambda that has captured `self` still reaches the original's weights.
    both = *subject.network.named_parameters(), *network.network.named_parameters()
    weights = {weight: name for name, weight in both if weight.requires_grad}
    with AutogradSpy() as spy:
        output = subject(x, y)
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


def _sometimes_unused(
    role: str, network: Adapter, two: tuple[Tensor, Tensor | None], count: int
) -> tuple[str, ...]:
    """Return the parameters that at least one of two samples does not use.

    Unused parameters get no weight decay, so the answer must not depend on `count`. Each pass
    therefore holds copies of one sample.
    """
    x, y = two
    missed: list[str] = []
    for rows in [0] * count, [1] * count:
        seed_globals(0)
        missed += unused_parameters_of(role, network, x[rows], y if y is None else y[rows])
    return tuple(dict.fromkeys(missed))


class _Saturated(TorchFunctionMode):
    """Drives tanh and sigmoid to their bounds, even where spectral norm cancels larger weights."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and getattr(func, "__name__", "") in ("tanh", "sigmoid", "hardtanh"):
            args = 1e6 * args[0], *args[1:]
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def output_range(generator: Adapter, z: Tensor, y: Tensor | None) -> tuple[float, float] | None:
    """Return (0, 1) or (-1, 1) if the generator's last activation bounds its output so, else None.

    The initial weights may not reach the bounds, so a copy is tried with larger ones.
    """
    subject, low, high = copy_of(generator), torch.inf, -torch.inf
    source = torch.Generator().manual_seed(0)
    for spread in 0.1, 0.3, 1.0, 1.0, 3.0, 3.0, 10.0:
        for weight in subject.parameters():
            weight.copy_(spread * torch.randn(weight.shape, generator=source))
        # The user's layers may not take such weights.
        with suppress(RuntimeError, ValueError), _Saturated():
            pixels = subject(z, y)
            pixels = pixels[pixels.isfinite()]
            low, high = min(low, float(pixels.min())), max(high, float(pixels.max()))
    if not 0.9 < high < 1.001:
        return None
    return (0, 1) if -0.001 < low < 0.1 else (-1, 1) if -1.001 < low < -0.9 else None


@torch.no_grad()
def _without_zero_weights(networks: Networks) -> Networks:
    """Return a copy with all-zero weights randomised, since they hide the layers before them."""
    subject, source = copy_of(networks), torch.Generator().manual_seed(0)
    for weight in subject.parameters():
        if weight.requires_grad and not weight.any():
            weight.copy_(0.1 * torch.randn(weight.shape, generator=source))
    return subject


def _both_costs(networks: Networks, *inputs: Any) -> Tensor:
    return torch.stack([terms["cost"] for _, terms in loss_terms(networks, *inputs)], 1)


def _with_plain_critic(networks: Networks, data: DataInfo) -> Networks:
    """Pair the loss with a small critic.

    It is smooth, so that its gradient differs between samples.
    """
    pixels = torch.Size(data.shape).numel()
    plain = nn.Sequential(nn.Linear(pixels, 4), nn.Tanh(), nn.Linear(4, 1))
    critic = Adapter(plain, (pixels,), (), shipped=False)
    return Networks(critic, critic, networks.loss)
