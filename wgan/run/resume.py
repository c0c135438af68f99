"""Finds the folder that a run writes to, and the checkpoint that it resumes from."""

import os
from itertools import count
from pathlib import Path

from wgan import UserError
from wgan.config.job import RunPaths
from wgan.config.request import Request
from wgan.parallel.context import DistributedContext
from wgan.run.checkpoint import Checkpoint
from wgan.run.folder import RunFolder, read_checkpoint, require_no_link


def run_paths(request: Request) -> RunPaths:
    """A run continues in its folder only from its newest checkpoint, and otherwise in a new one."""
    folder = request.folder
    if request.swept is not None:
        require_no_link(folder)
    if request.resume is None:
        return RunPaths(folder)
    if request.resume == "auto":
        return RunPaths(folder, RunFolder(folder).newest(), in_place=True)

    given = Path(os.path.abspath(Path(request.resume).expanduser()))  # noqa: PTH100
    run = RunFolder(given) if given.is_dir() else RunFolder.around(given)
    if run is None:
        return RunPaths(folder, given)
    run = RunFolder(run.path.resolve())
    checkpoint = run.newest() or run.last if given.is_dir() else given
    if request.named and folder.resolve() != run.path:
        return RunPaths(folder, checkpoint, parent=run.path)
    if not given.is_file() or run.is_newest(given):
        return RunPaths(run.path, checkpoint, in_place=True)
    if request.named:  # the named folder is the run's own, whose past must stay
        names = (f"{run.path}_from_{given.stem}{f'_{n}' * (n > 1)}" for n in count(1))
        folder = next(Path(name) for name in names if not Path(name).exists())
    return RunPaths(folder, checkpoint, parent=run.path)


def load_checkpoint(
    request: Request, paths: RunPaths, context: DistributedContext
) -> Checkpoint | None:
    """Return the newest checkpoint on any node, since a restart may have moved rank 0."""
    if context.rank == 0 and not paths.in_place and RunFolder(paths.folder).holds_run():
        key = "hydra.run.dir" if request.swept is None else "hydra.sweep.dir"
        raise UserError(
            f"{paths.folder} already holds a run. To continue it add resume=auto, "
            f"or choose another {key}."
        )
    if request.resume is None:
        return None
    path, saved = paths.checkpoint, None
    if path and context.local_rank == 0 and (request.resume == "auto" or path.exists()):
        saved = read_checkpoint(path)
    iterations = context.gather(saved["iteration"] if saved else -1)
    if max(iterations) < 0 and path and request.resume != "auto":
        return read_checkpoint(path)  # no node has it, and this raises the error that says why
    return context.broadcast(saved, iterations.index(max(iterations)))
