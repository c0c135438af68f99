"""From a request to running trainers: join the ranks, find the checkpoint, resolve, launch."""

from contextlib import nullcontext

from wgan import UserError
from wgan.config import classes, flatten, to_dict
from wgan.config.job import Job, RunPaths
from wgan.config.request import Request
from wgan.config.resolve import resolve
from wgan.config.values import PATH_KEYS
from wgan.parallel.context import DistributedContext, join
from wgan.parallel.devices import node_devices
from wgan.parallel.launch import launch, require_posix
from wgan.run.evaluation import has_final_metrics
from wgan.run.files import Summary
from wgan.run.folder import RunFolder
from wgan.run.resume import load_checkpoint, run_paths
from wgan.sweep.base import base_values
from wgan.system import cluster, console, files
from wgan.trainer import Trainer

# These keys may differ between the nodes of one job.
LOCAL_KEYS = (*PATH_KEYS, "data.download", "parallel.devices", "threads", "resume", "trust")


def start(request: Request) -> tuple[Summary, RunPaths]:
    """Run one request to its end. Every rank returns rank 0's summary and paths."""
    launcher, notes = cluster.launcher_to_join(request.strategy)
    context = DistributedContext()
    if launcher:
        context = join(launcher, request.command.overrides, request.timeout)
    paths = run_paths(request)
    first_ranks_paths = context.broadcast(paths, 0)
    try:
        # The timeout lets the workers of a killed run exit.
        with files.locked(paths.folder, timeout=2) if context.rank == 0 else nullcontext():
            job = _resolve(request, paths, context).with_notes(notes)
            if not job.iterations_left:
                summary = context.on_first_rank(lambda: _complete(job))
            elif job.config.parallel.name == "ddp" and not launcher:
                summary = _train_in_workers(job)
            else:
                summary = _train(context, job)
    except UserError as error:  # the notes explain why separate runs may share a folder
        raise UserError("\n".join([str(error), *notes])) from None
    return summary, first_ranks_paths


def _resolve(request: Request, paths: RunPaths, context: DistributedContext) -> Job:
    """Read what earlier starts have stored, and resolve the same config on every rank."""
    if saved := load_checkpoint(request, paths, context):
        earlier = context.on_first_rank(RunFolder(paths.parent or paths.folder).read_overrides)
        job = resolve(request, paths, saved, earlier)
    elif request.numbered:
        job = resolve(
            request, paths, sweep_values=context.on_first_rank(lambda: base_values(request))
        )
    else:
        job = resolve(request, paths)
    values = flatten(to_dict(job.config))
    context.require_same("configs", {key: values[key] for key in values if key not in LOCAL_KEYS})
    if context.watchdog:
        context.watchdog.timeout = job.config.parallel.timeout
    return job


def _train(context: DistributedContext, job: Job) -> Summary:
    return Trainer(job, context).train()


def _train_in_workers(job: Job) -> Summary:
    """Start a worker for each device of this machine."""
    require_posix()
    for key, target in classes.targets(to_dict(job.config)).items():
        if target.startswith("__main__."):
            raise UserError(
                f"{key}={target} is defined in this notebook or script, where the workers of "
                "parallel=ddp cannot import it. Move it into a .py file, or use parallel=dp."
            )
    return launch(len(node_devices(job.config)), job.config.parallel.timeout, _train, job)


def _complete(job: Job) -> Summary:
    """Resume a run with no iterations left. It needs a trainer only if something is missing."""
    assert job.saved
    summary, folder = job.saved["summary"], RunFolder(job.paths.folder)
    if summary["status"] != "finished":  # a lower train.iterations ends it at this checkpoint
        return Trainer(job).train()
    console.out.info(
        f"The run has already finished its {summary['iteration']} iterations. "
        "Raise train.iterations to extend it."
    )
    if not (job.paths.in_place or job.paths.parent):  # the checkpoint is outside any run folder
        return summary
    try:
        written = folder.read_summary() or {}
    except ValueError:
        written = {}
        console.out.warning(
            f"WARNING: {folder.summary_file} is damaged; the checkpoint's summary replaces it."
        )
    if written.get("quality_iteration") == summary["iteration"]:  # older checkpoints lack metrics
        summary.update(quality=written.get("quality", {}), quality_iteration=summary["iteration"])
    lacks_metrics = job.config.log.evaluate_every and not has_final_metrics(summary)
    if folder.finished_at(summary["iteration"]) and not lacks_metrics:
        return summary
    try:
        trainer = Trainer(job)
    except UserError as cause:  # the model is whole, so missing data is no error
        console.out.info(f"Quality is not measured: {cause}")
        return summary
    return trainer.train()
