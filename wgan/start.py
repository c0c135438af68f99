"""From a request to a running job: the checks that all ranks make, then the workers."""

import shlex
from contextlib import nullcontext
from functools import partial
from typing import Any

import yaml

from wgan import UserError
from wgan.config import Config, classes, flatten, parse, schema, to_dict
from wgan.config.compose import key_of, quoted
from wgan.config.effect import idle_keys
from wgan.config.job import Job, RunPaths
from wgan.config.source import CONF
from wgan.config.validate import keys, with_values
from wgan.core.build import loss_class
from wgan.networks.build import ROLES
from wgan.parallel.context import DistributedContext, join
from wgan.parallel.devices import node_devices
from wgan.parallel.launch import launch, require_posix
from wgan.run import resume
from wgan.run.checkpoint import Checkpoint
from wgan.run.evaluation import has_final_metrics
from wgan.run.folder import RunFolder, Summary
from wgan.run.resume import Request
from wgan.sweep import base
from wgan.system import cluster, console, files
from wgan.trainer import Trainer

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
    with files.locked(paths.folder, timeout=2) if context.rank == 0 else nullcontext():
        saved = resume.saved_state(request, paths, context)
        config, notes = _config(request, paths, saved, context)
        notes += launcher_notes
        if context.watchdog:
            context.watchdog.timeout = config.parallel.timeout
        values = flatten(to_dict(config))
        context.require_same("configs", {k: values[k] for k in values if k not in LOCAL_KEYS})
        job = job_for(request, paths, saved, config, notes, launcher)
        if not job.iterations_left:
            return context.on_first_rank(lambda: _revisit(job)), rank_0_paths
        if config.parallel.name == "ddp" and not launcher:
            _require_importable(config)
            return launch(len(node_devices(config)), config.parallel.timeout, _train, job), paths
        return _train(context, job), rank_0_paths


def _train(context: DistributedContext, job: Job) -> Summary:
    return Trainer(job, context).train()


def _revisit(job: Job) -> Summary:
    """Resume a run with no iterations left. It may still lack its final metrics or its summary."""
    assert job.saved
    summary, paths = job.saved["summary"], job.paths
    if summary["status"] != "finished":  # train.iterations has cut the run at this checkpoint
        return Trainer(job).train()
    console.out.info(
        f"The run has already finished its {summary['iteration']} iterations. "
        "Raise train.iterations to extend it."
    )
    if not (paths.in_place or paths.parent):  # a checkpoint outside any run folder
        return summary
    folder = RunFolder(paths.folder)
    try:
        written = folder.read_summary() or {}
    except ValueError:
        written = {}
        console.out.warning(
            f"WARNING: {folder.summary_file} is damaged; the checkpoint's summary replaces it."
        )
    if written.get("quality_iteration") == summary["iteration"]:  # older checkpoints lack metrics
        summary.update(quality=written.get("quality", {}), quality_iteration=summary["iteration"])
    wants_metrics = job.config.log.evaluate_every and not has_final_metrics(summary)
    if folder.finished_at(summary["iteration"]) and not wants_metrics:
        return summary
    try:
        trainer = Trainer(job)
    except UserError as cause:  # the model is whole, so missing data or devices are no error
        console.out.info(f"Quality is not measured: {cause}")
        return summary
    return trainer.train()


def job_for(
    request: Request,
    paths: RunPaths,
    saved: Checkpoint | None,
    config: Config,
    notes: list[str],
    launcher: cluster.Launcher | None,
) -> Job:
    asked, overrides = request.asked, request.asked.overrides
    if not saved:
        config = _without_our_keywords(config, asked.chosen)
    elif saved["iteration"] > config.train.iterations:
        raise UserError(
            f"train.iterations is {config.train.iterations}, but the run has done "
            f"{saved['iteration']} already. Give a larger number to extend it."
        )
    elif saved["iteration"] == config.train.iterations:
        trained = parse(saved["config"])
        config = config.replace(
            train=trained.train.replace(iterations=config.train.iterations),
            parallel=trained.parallel.replace(name="single", devices=None),
            loss=trained.loss,
            precision=trained.precision,
            compile=False,
        )
        overrides = tuple(
            o for o in overrides if key_of(o).startswith(("log.", "train.iterations"))
        )
    if saved:
        notes += resume.changes(saved, config).values()
    explicit = asked.chosen - {"data.range"}
    if not saved and request.swept is None:
        explicit |= asked.typed
    return Job(
        config,
        paths,
        saved,
        tuple(notes),
        overrides,
        asked.own_files or (saved["own_files"] if saved else {}),
        request.swept or (),
        request.numbered and not saved,
        _resume_command(request, paths, config, launcher),
        explicit,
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


def _config(
    request: Request, paths: RunPaths, saved: Checkpoint | None, context: DistributedContext
) -> tuple[Config, list[str]]:
    asked, notes, earlier = request.asked, [], []
    if saved:
        earlier = context.on_first_rank(RunFolder(paths.parent or paths.folder).read_overrides)
        config = resume.resumed_config(request, paths, saved, earlier)
        notes.append(f"Resuming at iteration {saved['iteration']}")
        if paths.parent:
            notes.append(
                f"This is a new folder, with the curves up to there. {paths.parent} stays as it is."
            )
    else:
        kept: dict[str, Any] = {}
        if request.numbered:
            kept, notes = context.on_first_rank(partial(base.kept_values, request))
        config = parse(resume.with_absolute_paths(with_values(asked.values, kept)))
        notes += _absent_keys(asked.values)
        if request.resume == "auto" and not request.named:
            notes.append("WARNING: resume=auto needs a fixed hydra.run.dir to find this run again.")
    resume.require_consent(config, asked, paths.checkpoint or request.command.path)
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


def _require_importable(config: Config) -> None:
    require_posix()
    for key, target in classes.targets(to_dict(config)).items():
        if target.startswith("__main__."):
            raise UserError(
                f"{key}={target} is defined in this notebook or script, where the workers of "
                "parallel=ddp cannot import it. Move it into a .py file, or use parallel=dp."
            )


def _resume_command(
    request: Request, paths: RunPaths, config: Config, launcher: cluster.Launcher | None
) -> str:
    """With the overrides that a resume does not inherit, and consent to the user's classes."""
    again = {*resume.NOT_INHERITED, "parallel", *classes.TARGET_KEYS} - {"resume"}
    words = [quoted(f"resume={paths.folder}")]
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
