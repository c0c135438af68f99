"""The lines of the log that give a run's recipe and classes, and what the probes made of them."""

import inspect
import math
from collections.abc import Iterator
from typing import Any

from wgan.config import Config, classes
from wgan.config.findings import ProbeResult
from wgan.config.values import as_typed
from wgan.core.objective import Networks
from wgan.data.dataset import DataInfo
from wgan.networks.adapter import as_text
from wgan.networks.build import ROLES, keywords_for


def describe_recipe(config: Config) -> list[str]:
    """Return the settings that decide what a run learns."""
    train, loss = config.train, config.loss
    optimizer: str = train.optimizer
    if optimizer != "rmsprop":
        optimizer += f", betas {as_typed(train.betas)}, weight decay {train.weight_decay:g}"
    rates = f"critic {train.lr:g}, generator {train.lr * train.generator_lr_factor:g}"
    rates += (
        f", falling over the last {train.decay:.0%} of the run" if train.decay else ", constant"
    )
    rows = {
        "optimiser": optimizer,
        "learning rates": rates,
        "critic steps": f"{train.critic_steps} for each generator step",
        "loss": _as_call("loss", str(loss.target), loss.name, loss.keywords),
        "augmentation": ", ".join(train.augment) or "none",
        "EMA": f"decay up to {train.average:g}" if train.average else "none",
    }
    title = f"Recipe: {train.iterations:,} iterations at batch {train.batch_size}"
    return [title, *(f"  {name:<16}{text}" for name, text in rows.items())]


def _as_call(section: str, target: str, name: str, offered: dict[str, Any]) -> str:
    """Return a class's name with the keywords that it gets, and its other numeric defaults."""
    make = classes.find(section, target)
    defaults = {key: p.default for key, p in inspect.signature(make).parameters.items()}
    numbers = {key: value for key, value in defaults.items() if type(value) in (int, float)}
    keywords = numbers | classes.accepted(make, offered)
    return classes.as_call(name, keywords) if keywords else name


def describe_setup(
    config: Config, probe: ProbeResult, networks: Networks, data: DataInfo
) -> Iterator[str]:
    for role in ROLES:
        if not getattr(networks, role).shipped:
            target = getattr(config.model, role)["_target_"]
            offered = keywords_for(role, config.model, data)
            yield f"The {role} is {_as_call(f'model.{role}', target, target, offered)}"
    if any(weight.requires_grad for weight in networks.loss.parameters()):
        yield "WARNING: the loss has parameters, and no optimiser trains them."

    if not networks.critic.takes_labels:
        yield "The labels go to the generator and the loss, and not to the critic"
    if sides := networks.critic.score_map:
        yield (
            f"The critic gives a map of {as_text(*sides)} scores. D(x) and the penalty are on the "
            "map's mean, while a script that passes grad_outputs of ones penalises its sum"
        )
    if config.loss.tuned and not probe.shortcut:
        yield "The step is slower, since the critic does not work with the penalty's shortcut"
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
