"""The lines of the log that say which classes a run uses, and what the probes made of them."""

import math
from collections.abc import Iterator

from wgan.config import Config, classes, to_dict
from wgan.config.findings import ProbeResult
from wgan.core.objective import Networks
from wgan.data.dataset import DataInfo
from wgan.networks.adapter import as_text
from wgan.networks.build import ROLES, keywords_for


def describe_setup(
    config: Config, probe: ProbeResult, networks: Networks, data: DataInfo
) -> Iterator[str]:
    offered = {f"model.{role}": keywords_for(role, config.model, data) for role in ROLES}
    offered["loss"] = config.loss.keywords
    for key, target in classes.targets(to_dict(config)).items():
        section = key.removesuffix("._target_")
        if section in offered and not classes.is_shipped(target):
            keywords = classes.accepted(classes.find(section, target), offered[section])
            yield f"The {section.removeprefix('model.')} is {target} with {keywords}"
    if classes.is_shipped(str(config.loss.target)):
        yield f"The loss is {config.loss.name} ({config.loss.target})"
    if any(weight.requires_grad for weight in networks.loss.parameters()):
        yield "WARNING: the loss has parameters, and no optimiser trains them."

    if sides := networks.critic.score_map:
        yield (
            f"The critic gives a map of {as_text(*sides)} scores. D(x) and the penalty are on the "
            "map's mean, while a script that passes grad_outputs of ones penalises its sum"
        )
    if not config.loss.tuned:
        yield "Penalty path: plain, since loss.tuned is false"
    elif not probe.shortcut:
        yield "Penalty path: plain, since the critic does not work with the shortcut's operations"
    else:
        yield "Penalty path: tuned"
    for role, names in probe.unused_parameters.items():
        if names:
            yield f"In the {role}, these train only when a sample uses them: {', '.join(names)}"
    if probe.dealt:
        who = " and the ".join(probe.dealt)
        yield f"Random numbers in the {who} are drawn for each sample, and dealt to the devices"
    if probe.weight_only_buffers:
        who = " and the ".join(probe.weight_only_buffers)
        yield f"Buffers in the {who} depend on the weights alone, so all devices write the same"
    yield from _describe_slices(config, probe)


def _describe_slices(config: Config, probe: ProbeResult) -> Iterator[str]:
    size, reasons = config.parallel.micro_batch, ", and ".join(probe.reasons)
    if size and (probe.sliced or config.parallel.exact):
        count = math.ceil(config.train.batch_size / size)
        since = f", since {reasons}" if probe.sliced and reasons else ""
        if probe.sliced and not probe.may_avoid_slices:
            since = ", since the run began with them"
        yield f"Slices of {size} samples{since}. They keep up to {count} of the devices busy"
        if probe.batch_norm:
            yield "BatchNorm needs the whole batch in one slice. GroupNorm would allow several."
    warning = "WARNING: the device count can change this run, or stop it: "
    if reasons and not probe.sliced:
        yield f"{warning}it began without slices and continues without them, though {reasons}."
    yield from (warning + fault for fault in probe.faults)
