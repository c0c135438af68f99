"""From a config to a plan, and from a plan to iteration 0."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from wgan import UserError, losses
from wgan.checks.probe import (
    batch_norms,
    output_range,
    probe,
    require_capturable,
    unused_parameters_of,
)
from wgan.config import Config, classes, schema, to_dict
from wgan.config.plan import Plan, ProbeResult
from wgan.core.gan import Gan
from wgan.core.objective import Networks
from wgan.data.batch import Batch
from wgan.data.dataset import DataInfo, Dataset
from wgan.networks.build import ROLES, build, example, keywords_for
from wgan.parallel.context import DistributedContext
from wgan.parallel.devices import layout_for
from wgan.run.checkpoint import Checkpoint
from wgan.system import process
from wgan.system.seeding import Stream, rng, seed_globals


def prepare(
    config: Config, data: DataInfo, chosen: frozenset[str], saved: Checkpoint | None = None
) -> Plan:
    """Try the networks and the loss on the CPU, and refuse what cannot train.

    `chosen`: the keys that the user set. `saved`: the checkpoint that the run goes on from.
    """
    if config.model.conditional and len(data.classes) < 2:
        raise UserError(
            "model.conditional=true needs two classes or more: give each image one whole number "
            "or name, as by a subfolder of data.root, `labels` in a .npz, or (image, label) pairs."
        )
    if saved is None:
        config = _without_our_keywords(config, chosen)
    process.configure(torch.device("cpu"))
    networks, count = build_networks(config, data), _probe_size(config)
    _check_batch_norm(config, networks)
    traits = probe(networks, config, data, count)
    config, notes = _with_pixel_range(config, networks, data, chosen, new=saved is None)
    sliced = bool(traits.reasons) if saved is None else saved["sliced"]
    config = _with_slices(config, traits, sliced, saved)
    plan = Plan(config, traits, sliced)
    if plan.graphed:
        _check_capture(plan, networks, data, count)
    return Plan(config, traits, sliced, (*notes, *_notes(plan, networks, data)))


def set_up(
    context: DistributedContext,
    plan: Plan,
    data: Dataset,
    saved: Checkpoint | None = None,
    initial: dict[str, Tensor] | None = None,
) -> Gan:
    """On this process's devices: at `saved`'s iteration, or at 0 with any `initial` weights."""
    config, layout = plan.config, layout_for(plan.config, context)
    process.configure(
        layout.device, layout.threads, exact=config.parallel.exact, **to_dict(config.cuda)
    )
    networks = build_networks(config, data.info)
    if saved:
        saved = _with_all_positions(saved, networks, config, data.info)
    if initial:
        parts = nn.ModuleDict({role: getattr(networks, role).network for role in ROLES})
        parts.load_state_dict(initial, strict=False)
    if config.loss.tuned and plan.traits.shortcut:
        networks.tune(plan.traits.channels_last, plan.traits.one_pass)
    gan = Gan(plan, data, networks, layout)
    try:
        if saved:
            gan.load_state_dict(saved)
    except (RuntimeError, KeyError) as error:
        raise UserError(
            f"the checkpoint does not fit the classes as they are now: {error}"
        ) from None
    return gan


def build_networks(config: Config, data: DataInfo) -> Networks:
    """With the seed's first weights, in float32 on the CPU."""
    seed_globals(int(rng(config.seed, Stream.WEIGHTS).integers(2**32)))
    generator, critic = build(ROLES, config.model, data, _probe_size(config))
    loss = classes.construct("loss", loss_class(config.loss), _loss_keywords(config.loss))
    if not isinstance(loss, losses.Loss):
        raise UserError(f"loss._target_: {config.loss.target} must be a subclass of wgan.Loss.")
    return Networks(generator, critic, loss)


def loss_class(loss: schema.LossConfig) -> Callable[..., Any]:
    if loss.target:
        return classes.find("loss", loss.target)
    if loss.name not in losses.SHIPPED:
        raise UserError(f"loss.name must be {' or '.join(losses.SHIPPED)}, not {loss.name!r}.")
    return losses.SHIPPED[loss.name]


def slice_size(batch: int) -> int:
    """About a quarter of the batch: a divisor, and a multiple of 4 where there is one, since
    minibatch deviation takes groups of 4."""
    sizes = [n for n in range(4, batch + 1, 1 if batch % 4 else 4) if batch % n == 0]
    return min(sizes, key=lambda n: abs(math.log(4 * n / batch)), default=batch)


def exact_slice_size(batch: int) -> int:
    """For networks that need no slices. Each costs a pass, so there are few."""
    return max(16, math.ceil(batch / 4))


def _loss_keywords(loss: schema.LossConfig) -> dict[str, Any]:
    settings = {"penalty_weight": loss.penalty_weight, "clip": loss.clip}
    return {key: value for key, value in settings.items() if value is not None} | (
        loss.model_extra or {}
    )


def _all_shipped(config: Config) -> bool:
    named = classes.targets(to_dict(config))
    return all(classes.is_shipped(named[key]) for key in named if key != "data._target_")


def _probe_size(config: Config) -> int:
    """One that training will use. The shipped networks take any, and a small one is quicker."""
    batch = config.train.batch_size
    return (
        2 if _all_shipped(config) else min(config.parallel.micro_batch or slice_size(batch), batch)
    )


def _without_our_keywords(config: Config, chosen: frozenset[str]) -> Config:
    """The keywords in conf/ are for our classes. The user's keeps its own defaults."""
    nodes = {}
    for role in ROLES:
        node, section = getattr(config.model, role), f"model.{role}"
        make, shipped = (
            classes.find(section, node["_target_"]),
            classes.is_shipped(node["_target_"]),
        )
        wanted = classes.accepts if shipped else classes.requires
        typed = {key.split(".")[2] for key in chosen if key.startswith(f"{section}.")}
        nodes[role] = {
            k: v for k, v in node.items() if k in ("_target_", *typed) or wanted(make, k)
        }
        for key in nodes[role].keys() - {"_target_"}:
            if shipped and not classes.accepts(make, key):
                raise UserError(
                    f"{section}.{key} is no keyword of {node['_target_']}. "
                    f"Remove it: '~{section}.{key}'."
                )
    loss = config.loss
    ours = loss.target and "loss.penalty_weight" not in chosen
    if ours and not classes.requires(loss_class(loss), "penalty_weight"):
        loss = loss.replace(penalty_weight=None)
    return config.replace(model=config.model.replace(**nodes), loss=loss)


def _with_pixel_range(
    config: Config, networks: Networks, data: DataInfo, chosen: frozenset[str], new: bool
) -> tuple[Config, list[str]]:
    """Real images are scaled to the range that the generator has."""
    z, labels = example("generator", config.model, data, _probe_size(config))
    found, given = output_range(networks.generator, z, labels), config.model.pixel_range
    if found is None or found == given:
        return config, []
    right = "model.pixel_range=[{:g},{:g}]".format(*found)
    fact = "the generator's pixels are from {:g} to {:g}".format(*found)
    if not new:
        return config, [f"WARNING: {fact}, unlike this run's real images. A new run gets {right}."]
    if "model.pixel_range" in chosen:
        raise UserError(f"{fact}, so real images must be too. Set {right}.")
    model = config.model.replace(pixel_range=tuple(map(float, found)))
    return config.replace(model=model), [f"Real images get {right}, since {fact}"]


def _with_slices(
    config: Config, traits: ProbeResult, sliced: bool, saved: Checkpoint | None
) -> Config:
    size, batch = config.parallel.micro_batch, config.train.batch_size
    if saved and sliced and size != (before := saved["config"]["parallel"]["micro_batch"]):
        raise UserError(
            f"parallel.micro_batch is {before} in the saved run, whose slices are part of it, and "
            f"{size} would make it another experiment. Leave it out, or start a new run."
        )
    if size is None and sliced:
        size = batch if traits.batch_norm else slice_size(batch)
    elif size is None and config.parallel.exact:
        size = exact_slice_size(batch)
    return config.replace(parallel=config.parallel.replace(micro_batch=size))


def _check_batch_norm(config: Config, networks: Networks) -> None:
    parallel, batch = config.parallel, config.train.batch_size
    for role in ROLES:
        network = getattr(networks, role).network
        if not (layers := batch_norms(network)):
            continue
        found = f"the {role} has BatchNorm (layer {layers[0]})"
        if any(isinstance(layer, nn.SyncBatchNorm) for layer in network.modules()):
            raise UserError(
                f"the {role} has SyncBatchNorm, which works under ddp on GPUs only. Use plain "
                "BatchNorm: it gets the global batch's statistics in every mode."
            )
        if parallel.exact or (parallel.micro_batch or batch) < batch:
            key = "parallel.exact" if parallel.exact else "parallel.micro_batch"
            raise UserError(
                f"{found}, which needs the whole batch at once, but {key} runs it in separate "
                f"slices. Use a norm over each sample: model.{role}.norm=group, or nn.GroupNorm; "
                f"or do without {key}."
            )
        if batch < 2:
            raise UserError(f"{found}, so train.batch_size must be at least 2.")


def _check_capture(plan: Plan, networks: Networks, data: DataInfo, count: int) -> None:
    traits, model = plan.traits, plan.config.model
    causes = [*(reason for reason in traits.reasons if "random" in reason), *traits.faults]
    if causes:
        raise UserError(
            f"compile=true cannot capture this run, since {causes[0].partition('. ')[0]}, and a "
            "graph replays the same operations each time. Set compile=false."
        )
    (z, labels), (x, _) = (example(role, model, data, count) for role in ROLES)
    batch = Batch(x.byte(), z, labels=labels)
    require_capturable(networks, plan.config, [batch._replace(eps=x[:, :1, :1, :1]), batch])


def _notes(plan: Plan, networks: Networks, data: DataInfo) -> Iterator[str]:
    config, traits = plan.config, plan.traits
    offers = {f"model.{role}": keywords_for(role, config.model, data) for role in ROLES}
    offers["loss"] = _loss_keywords(config.loss)
    for key, target in classes.targets(to_dict(config)).items():
        section = key.removesuffix("._target_")
        if section in offers and not classes.is_shipped(target):
            keywords = classes.accepted(classes.find(section, target), offers[section])
            yield f"The {section.removeprefix('model.')} is {target} with {keywords}"
    if not config.loss.target:
        yield f"The loss is {config.loss.name} (wgan.losses.{type(networks.loss).__name__})"
    if any(weight.requires_grad for weight in networks.loss.parameters()):
        yield "WARNING: the loss has parameters, and no optimiser trains them."
    if config.loss.tuned and traits.shortcut:
        yield "Penalty path: tuned"
    else:
        why = (
            "the critic does not work with swapped operations"
            if config.loss.tuned
            else "loss.tuned is false"
        )
        yield f"Penalty path: plain, since {why}"
    for role, names in traits.unused_parameters.items():
        if names:
            yield f"In the {role}, these train only when a sample uses them: {', '.join(names)}"
    if config.compile and not plan.graphed:
        yield "WARNING: fp16 decides on the host whether to step, so it runs without a graph."

    size, why = config.parallel.micro_batch, ", and ".join(traits.reasons)
    if size and (plan.sliced or config.parallel.exact):
        count = math.ceil(config.train.batch_size / size)
        since = f", since {why}" if plan.sliced and why else ""
        yield f"Slices of {size} samples{since}. They keep up to {count} of the devices busy"
        if traits.batch_norm:
            yield "BatchNorm needs the whole batch in one slice. GroupNorm would allow several."
    warning = "WARNING: the device count can change this run, or stop it: "
    if why and not plan.sliced:
        yield f"{warning}it began without slices and goes on so, though {why}."
    yield from (warning + fault for fault in traits.faults)


def _with_all_positions(
    saved: Checkpoint, networks: Networks, config: Config, data: DataInfo
) -> Checkpoint:
    """Up to format 3, weights that a pass of 5 samples missed had no position in the optimiser."""
    optimizers = dict(saved["optimizers"])
    for role in ROLES:
        adapter = getattr(networks, role)
        if optimizers[role].get("skips_unreached") and not adapter.shipped:
            missed = unused_parameters_of(role, adapter, *example(role, config.model, data, 5))
            names = [name for name, w in adapter.network.named_parameters() if w.requires_grad]
            positions = [i for i, name in enumerate(names) if name not in missed]
            moments = {positions[i]: each for i, each in optimizers[role]["moments"].items()}
            optimizers[role] = optimizers[role] | {"moments": moments}
    return saved | {"optimizers": optimizers}
