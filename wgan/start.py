"""From a request to a running job: the checks that all ranks make, then the workers."""

import shlex
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import yaml

from wgan import UserError
from wgan.config import Config, classes, flatten, parse, schema, to_dict
from wgan.config.compose import key_of, quoted
from wgan.config.effect import idle_keys
from wgan.config.source import CONF
from wgan.config.validate import keys, with_values
from wgan.data.dataset import DataInfo, Dataset
from wgan.data.load import load_data
from wgan.parallel.context import DistributedContext, join
from wgan.parallel.devices import layout_for, node_devices
from wgan.parallel.graph import require_compiler
from wgan.parallel.launch import launch, require_posix
from wgan.prepare import prepare
from wgan.run import resume
from wgan.run.checkpoint import Checkpoint, data_info
from wgan.run.finish import finish
from wgan.run.folder import Summary
from wgan.run.logger import Job
from wgan.run.resume import Request, RunPaths
from wgan.sweep import base
from wgan.system import cluster, files, process
from wgan.trainer import train
from wgan.warm_start import initial_weights

# These may differ between the nodes of one job.
LOCAL_KEYS = (
    *("data.root", "data.download", "log.feature_model", "parallel.devices", "threads"),
    *("resume", "init", "trust"),
)


def start(request: Request) -> tuple[Summary, RunPaths]:
    """Every rank returns rank 0's summary and places."""
    launcher, launcher_notes = _launcher(request)
    try:
        return _start(request, launcher, launcher_notes)
    except UserError as error:  # separate runs that share a folder, for example
        raise UserError("\n".join([str(error), *launcher_notes])) from None


def _start(
    request: Request, launcher: cluster.Launcher | None, launcher_notes: list[str]
) -> tuple[Summary, RunPaths]:
    context = (
        join(launcher, request.command.overrides, _timeout(request))
        if launcher
        else DistributedContext()
    )
    paths = resume.run_paths(request)
    rank_0_paths = context.broadcast(paths, 0)
    # Workers of a killed run take a moment to go.
    with files.locked(paths.folder.path, timeout=2) if context.rank == 0 else nullcontext():
        saved = resume.saved_state(request, paths, context)
        config, notes = _config(request, paths, saved, context)
        notes += launcher_notes
        if context.watchdog:
            context.watchdog.timeout = config.parallel.timeout
        _require_same(context, "configs", flatten(to_dict(config)))
        if saved and saved["iteration"] >= config.train.iterations:
            rest = partial(finish, config, request.asked.overrides, paths, saved)
            return _on_first_rank(context, rest), rank_0_paths

        spawns = config.parallel.name == "ddp" and not launcher
        if spawns:
            devices = node_devices(config)
            _require_importable(config)
        else:
            layout = layout_for(config, context)
            devices = layout.devices
            process.limit_threads(layout.threads * len(devices))  # for the probes too
        _require_same(context, "devices", {"device": devices[0].type})
        if config.compile and devices[0].type == "cpu":
            require_compiler()
        data = _data(request, config, saved, context)
        if (
            config.data.range
            and not data.range
            and "data.range" in request.asked.typed
            and not saved
            and request.swept is None
        ):
            raise UserError("data.range has no effect: these images have 8 bits. Leave it out.")
        config = config.replace(data=config.data.replace(range=config.data.range or data.range))
        plan = prepare(config, data.info, request.asked.chosen, saved)
        plan = replace(plan, traits=context.broadcast(plan.traits, 0))  # CPUs may round differently
        _check_batch(plan.config, plan.sliced, context.world_size * len(devices))
        initial = None
        if saved:
            notes += resume.changes(saved, plan.config).values()
        elif config.init:
            initial, told = _on_first_rank(
                context, partial(initial_weights, plan.config, data.info)
            )
            notes += told
        job = Job(
            replace(plan, notes=(*notes, *data.notes, *plan.notes)),
            paths,
            data.info,
            saved,
            initial,
            request.asked.overrides,
            request.asked.own_files or (saved["own_files"] if saved else {}),
            request.swept or (),
            _resume_command(request, paths, plan.config, launcher),
        )
        if not spawns:
            return train(context, job, data), rank_0_paths
        del data  # the workers load their own
        return launch(len(devices), config.parallel.timeout, train, job), paths


def _launcher(request: Request) -> tuple[cluster.Launcher | None, list[str]]:
    """The launcher whose processes this run joins, and a note if some of them are other runs."""
    launcher, mode = cluster.launcher(), flatten(request.asked.values).get("parallel.name")
    if launcher is None:
        return None, []
    if mode == "ddp":
        if (tasks := cluster.srun_tasks()) > cluster.torchrun_nodes() > 0:
            return launcher, [
                f"WARNING: srun has started torchrun {tasks} times, and these are separate runs. "
                f"For one job, give torchrun --nnodes {tasks}, or leave torchrun out."
            ]
        return launcher, []
    if launcher.size == 1:
        return None, []
    if launcher.name == cluster.TORCHRUN:
        raise UserError(
            f"torchrun started {launcher.size} workers, but with parallel={mode} each would train "
            "alone. Add parallel=ddp, or start without torchrun."
        )
    return None, [
        f"According to {launcher.name}, this is task {launcher.rank} of {launcher.size}. With "
        f"parallel={mode}, each task is a separate run. To train as one job, use parallel=ddp."
    ]


def _timeout(request: Request) -> float:
    """For the ranks to meet. A saved run's value is read only afterwards."""
    given = flatten(request.asked.values).get("parallel.timeout")
    return given if isinstance(given, int | float) else schema.TIMEOUT_SECONDS


def _on_first_rank(context: DistributedContext, call: Callable[[], Any]) -> Any:
    """For what needs the run's files, which other nodes may not see."""
    return context.broadcast(call() if context.rank == 0 else None, 0)


def _config(
    request: Request, paths: RunPaths, saved: Checkpoint | None, context: DistributedContext
) -> tuple[Config, list[str]]:
    asked, notes, earlier = request.asked, [], []
    if saved:
        earlier = _on_first_rank(context, (paths.parent or paths.folder).read_overrides)
        config = resume.resumed_config(request, paths, saved, earlier)
        notes.append(f"Resuming at iteration {saved['iteration']}")
        if paths.parent:
            notes.append(
                f"This is a new folder, with the curves up to there. "
                f"{paths.parent.path} stays as it is."
            )
    else:
        kept: dict[str, Any] = {}
        if request.numbered:
            kept, notes = _on_first_rank(context, partial(base.kept_values, request))
        config = parse(resume.with_absolute_paths(with_values(asked.values, kept)))
        notes += _absent_keys(asked.values)
        if request.resume == "auto" and not request.named:
            notes.append("WARNING: resume=auto needs a fixed hydra.run.dir to find this run again.")
    resume.require_consent(config, asked, paths.source or request.command.path)
    if request.swept is None:  # a sweep looks at all its trials together
        for key, reason in idle_keys(config, asked.typed).items():
            # A command that a saved run began with keeps working.
            if not any(key_of(word) == key and word in earlier for word in asked.overrides):
                raise UserError(f"{key} has no effect: {reason}. Leave it out.")
    return config, notes


def _absent_keys(values: dict[str, Any]) -> list[str]:
    given, defaults = flatten(values), flatten(yaml.safe_load((CONF / "config.yaml").read_bytes()))
    return [
        f"The config lacks {key}, so it is {field.default} as in older runs, and not the default."
        for key, field in keys()
        if key not in given
        and not field.is_required()
        and defaults[key]
        and defaults[key] != field.default
    ]


def _data(
    request: Request, config: Config, saved: Checkpoint | None, context: DistributedContext
) -> Dataset:
    before = data_info(saved) if saved else None

    def load(like: DataInfo | None) -> Dataset:
        return load_data(config.data, like)

    # One worker of each node goes first, so that the others find its download or its fallback.
    data = None
    if context.local_rank == 0:
        shared = request.numbered and not saved
        data = base.on_the_same_data(request, config, load) if shared else load(before)
    first = context.gather(data.info if data else None)[context.node]
    data = data or load(first)
    about = {"data.root": (data.info.fingerprint[:12], len(data.images))}
    _require_same(context, "data (checksum, images)", about, ignored=())
    if before and data.info.fingerprint != before.fingerprint:
        raise UserError(
            f"data.root: the run was trained on other images ({before.description}) than these "
            f"({data.info.description}), so this would be another experiment. Give the same "
            "images and data.range, or start a new run."
        )
    return data


def _require_same(
    context: DistributedContext,
    what: str,
    mine: dict[str, Any],
    ignored: tuple[str, ...] = LOCAL_KEYS,
) -> None:
    first, *others = context.gather(mine)
    for rank, theirs in enumerate(others, 1):
        for key in sorted((first.keys() | theirs.keys()) - set(ignored)):
            if first.get(key) != theirs.get(key):
                raise UserError(
                    f"the ranks' {what} differ: {key} gives {first.get(key)} on rank 0 and "
                    f"{theirs.get(key)} on rank {rank}. Give every rank the same settings and data."
                )


def _require_importable(config: Config) -> None:
    require_posix()
    for key, target in classes.targets(to_dict(config)).items():
        if target.startswith("__main__."):
            raise UserError(
                f"{key}={target} is defined in this notebook or script, where the workers of "
                "parallel=ddp cannot import it. Move it into a .py file, or use parallel=dp."
            )


def _check_batch(config: Config, sliced: bool, devices: int) -> None:
    if config.train.batch_size < devices and not (sliced or config.parallel.exact):
        raise UserError(
            f"train.batch_size is {config.train.batch_size}, fewer samples than the {devices} "
            f"devices. It is the global batch: make it at least {devices}, or use fewer devices."
        )


def _resume_command(
    request: Request, paths: RunPaths, config: Config, launcher: cluster.Launcher | None
) -> str:
    """With the overrides that a resume does not inherit, and consent to the user's classes."""
    again = {*resume.NOT_INHERITED, "parallel", *classes.TARGET_KEYS} - {"resume"}
    words = [quoted(f"resume={paths.folder.path}")]
    words += [word for word in request.asked.overrides if key_of(word) in again]
    own = {
        key
        for key, target in classes.targets(to_dict(config)).items()
        if not classes.is_shipped(target)
    }
    if own - request.asked.typed and "trust=true" not in words:
        words.append("trust=true")
    name = launcher.name if launcher else None
    program = request.program[1:] if name == cluster.TORCHRUN else request.program
    command = shlex.join([*program, *words])
    is_a_command = name in (cluster.TORCHRUN, cluster.SRUN, cluster.MPIRUN)
    return f"{name} [the same options] {command}" if is_a_command else command
