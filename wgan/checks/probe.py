"""The probes: trial passes through copies of the networks and the loss, before training.

They find out how the user's code can be trained, and turn a mistake in it into an error before any
run folder is written.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from wgan import UserError
from wgan.checks.batch_norm import (
    BatchNormUse,
    batch_norms,
    hide_batch_norms,
    require_usable_batch_norm,
)
from wgan.checks.behaviour import (
    Behaviour,
    counter_fault,
    examine,
    plain_values,
)
from wgan.checks.loss import (
    LossInputs,
    both_costs,
    check_arguments,
    check_terms,
    example_inputs,
    pass_of,
)
from wgan.checks.output_range import output_range
from wgan.checks.requirements import (
    require_called_convolutions,
    why_uncapturable,
)
from wgan.checks.shortcut import ShortcutProbe
from wgan.checks.splitting import Inputs, Pass
from wgan.checks.stand_ins import with_stand_ins
from wgan.checks.unused import sometimes_unused
from wgan.config.findings import ProbeResult
from wgan.config.job import Job
from wgan.core.build import build_networks, has_own_code, probe_size
from wgan.core.objective import Networks
from wgan.data.dataset import DataInfo
from wgan.losses import asks_for
from wgan.networks.adapter import Adapter
from wgan.networks.build import ROLES, copy_of, example
from wgan.parallel.graph_choice import wants_graph

PARTS = (*ROLES, "loss")


def run_probes(job: Job, data: DataInfo) -> ProbeResult:
    """Try the job's networks and loss on the CPU, and refuse what cannot train."""
    config = job.config
    if config.model.conditional and len(data.classes) < 2:
        raise UserError(
            "model.conditional=true needs two classes or more: give each image one whole number "
            "or name, as by a subfolder of data.root, `labels` in a .npz, or (image, label) pairs."
        )
    networks, count = build_networks(config, data), probe_size(config)
    check_arguments(networks, config)
    require_usable_batch_norm(job, networks)
    result = _probe(job, networks, data, count)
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


def _probe(job: Job, original: Networks, data: DataInfo, count: int) -> ProbeResult:
    """`count` is the number of samples in a pass."""
    config, may_avoid_slices = job.config, not job.saved or job.saved["dealt"] is not None
    inputs = example_inputs(config, data, count)
    x, z, labels = inputs.real, inputs.latents, inputs.labels
    unused_parameters = {
        role: sometimes_unused(role, original, example(role, config.model, data, 2), count)
        for role in ROLES
    }

    # Check the loss, and find out how each part behaves apart from its BatchNorm.
    networks = _without_zero_weights(original)
    if config.log.gradients:
        require_called_convolutions(networks.generator, z, labels)
        require_called_convolutions(networks.critic, x, labels)
    critic_norms = batch_norms(networks.critic.network)
    hide_batch_norms(networks)
    differentiates = check_terms(copy_of(networks), config, inputs)
    if differentiates and critic_norms:
        raise UserError(
            f"the critic has BatchNorm (layer {critic_norms[0]}), which makes each score depend on "
            "the other samples, while the penalty is on each sample's own gradient. Use a norm "
            "over each sample: model.critic.norm=group, or nn.GroupNorm."
        )
    found = _behaviours(networks, inputs, may_avoid_slices)
    for who, behaviour in found.items():
        if behaviour.refusal and not job.saved:
            raise UserError(f"the {who} {behaviour.refusal}")
    why_not_dealt = next(
        (f"the {who} {b.why_not_dealt}" for who, b in found.items() if b.why_not_dealt), None
    )
    reasons = [f"the {who} {what}" for who in found for what in found[who].reasons]

    # The shipped classes neither recompute layers nor begin to draw later.
    own_code, escapes = has_own_code(config), False
    whole_pass = partial(_whole_pass, inputs=inputs)
    dealt = () if why_not_dealt else tuple(who for who in PARTS if found[who].dealt)
    may_draw_later = own_code and may_avoid_slices and not why_not_dealt
    if own_code and batch_norms(original):
        use = BatchNormUse(original, whole_pass)
        reasons, escapes = reasons + use.reasons, use.escapes

    # Choose the speed-ups. Stock BatchNorm would lose precision in channels-last.
    shortcut = ShortcutProbe(networks, found, dealt=not why_not_dealt)
    channels_last = not escapes and shortcut.suits_critic((x, labels), differentiates, True)
    return ProbeResult(
        may_avoid_slices=may_avoid_slices,
        dealt=dealt,
        why_not_dealt=why_not_dealt,
        may_draw_later=may_draw_later,
        uses_dealer=bool(dealt) or (may_draw_later and not _recomputes(networks, whole_pass)),
        weight_only_buffers=tuple(who for who in PARTS if found[who].weight_only_buffers),
        reasons=tuple(reasons),
        faults=tuple(f"the {who} {what}" for who in found for what in found[who].faults),
        sliced=bool(reasons),
        batch_norm=bool(batch_norms(original)),
        batch_norm_escapes=escapes,
        shortcut=channels_last or shortcut.suits_critic((x, labels), differentiates, False),
        channels_last=channels_last,
        one_pass=found["critic"] == Behaviour() and not critic_norms,
        generator_shortcut=not escapes and shortcut.suits_generator((z, labels)),
        unused_parameters=unused_parameters,
        pixel_range=output_range(original.generator, z, labels),
    )


def _behaviours(
    networks: Networks, inputs: LossInputs, may_avoid_slices: bool
) -> dict[str, Behaviour]:
    """Examine each of `PARTS` alone, and the loss with any network that draws or writes buffers."""
    x, z, labels = inputs.real, inputs.latents, inputs.labels
    alone = with_stand_ins(networks, x, z, labels)
    passes: dict[str, tuple[nn.Module, Pass, Inputs]] = {
        "generator": (networks.generator, Adapter.__call__, (z, labels)),
        "critic": (networks.critic, pass_of("critic", networks), (x, labels)),
        "loss": (alone, both_costs, inputs),
    }
    found = {who: examine(*passes[who], may_avoid_slices) for who in PARTS}
    if networks.own_loss and (fault := _counter_in_constrain(networks)):
        found["loss"].refusal = fault
        found["loss"].faults.append(fault)

    # A user's loss may give a network other rows than the samples, or call it once for each.
    pairs = {
        "critic": Networks(alone.generator, networks.critic, networks.loss),
        "generator": Networks(networks.generator, alone.critic, networks.loss),
    }
    for role, is_called in (
        ("critic", networks.own_loss),
        ("generator", asks_for(networks.loss, "G")),
    ):
        if is_called and (found[role].dealt or found[role].weight_only_buffers):
            together = examine(pairs[role], both_costs, inputs, may_avoid_slices)
            if together.why_not_dealt or not (found[role].reasons or found["loss"].reasons):
                found[f"loss with this {role}"] = together
    return found


@torch.no_grad()
def _counter_in_constrain(networks: Networks) -> str | None:
    subject, snapshots = copy_of(networks), []
    for _ in range(2):
        subject.loss.constrain(list(subject.critic.parameters()))
        snapshots.append(plain_values(subject.loss))
    return counter_fault(*snapshots)


def _whole_pass(networks: Networks, inputs: LossInputs) -> Tensor:
    fake = networks.generate(inputs.latents, inputs.labels)
    return fake.sum() + both_costs(networks, *inputs).sum()


def _recomputes(networks: Networks, run: Callable[[Networks], Tensor]) -> bool:
    """Whether a pass uses activation checkpointing, whose second run `Dealer` would not see.

    Checkpointing needs saved-tensor hooks, so it raises an error while those are disabled.
    """
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("probing"):
            run(copy_of(networks))
    except RuntimeError:
        return True
    return False


@torch.no_grad()
def _without_zero_weights(networks: Networks) -> Networks:
    """Return a copy with all-zero weights randomised, since they hide the layers before them."""
    subject, source = copy_of(networks), torch.Generator().manual_seed(0)
    for weight in subject.parameters():
        if weight.requires_grad and not weight.any():
            weight.copy_(0.1 * torch.randn(weight.shape, generator=source))
    return subject
