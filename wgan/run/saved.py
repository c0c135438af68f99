"""Opening what a run has saved: a checkpoint file, a run folder, or a sweep's best run."""

import sys
from contextlib import suppress
from os import PathLike
from pathlib import Path

from wgan.checkpoint import Checkpoint
from wgan.model import Model, model_of
from wgan.parallel.devices import one_device
from wgan.run.folder import RunFolder, read_checkpoint
from wgan.run.ranking import best_run


def locate(run: Path) -> Path:
    """The checkpoint that `RUN` means."""
    if not run.is_dir():
        return run
    folder = RunFolder(run)
    if not folder.holds_run() and RunFolder.below(run):
        folder, why = best_run(run)
        print(f"The best run in {run} is {folder.path}, by {why}.", file=sys.stderr)
    return folder.newest() or folder.last


def open_model(
    run: str | PathLike[str], trust: bool, device: str, consent: str
) -> tuple[Model, Checkpoint]:
    """`consent`: how the caller's user says that they trust the run's classes."""
    place, path = one_device(device), locate(Path(run).expanduser())
    saved = read_checkpoint(path)
    model = model_of(saved, path, trust, consent).to(place)
    model.summary = saved["summary"]
    if folder := RunFolder.around(path.absolute()):
        model.run = folder.path
        with suppress(ValueError):
            told = folder.read_summary() if path.name == folder.last.name else None
            model.summary = told or model.summary
    return model, saved
