"""Opens the model of a checkpoint file, of a run folder, or of a sweep's best run."""

from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path

from pydantic import ValidationError

from wgan import UserError
from wgan.config import schema
from wgan.config.classes import require_trust, targets_of
from wgan.model import Model
from wgan.networks.adapter import Adapter
from wgan.networks.build import build
from wgan.parallel.devices import one_device
from wgan.run.checkpoint import Checkpoint, data_info
from wgan.run.files import RunFiles
from wgan.run.folder import RunFolder, read_checkpoint
from wgan.sweep.ranking import best_run
from wgan.system import console
from wgan.system.seeding import globals_restored


def locate(run: Path) -> Path:
    """Return the checkpoint that a command's `RUN` argument means."""
    if not run.is_dir():
        return run
    folder = RunFiles(run)
    if not folder.holds_run() and RunFiles.below(run):
        folder, why = best_run(run)
        console.err.info(f"The best run in {run} is {folder.path}, by {why}.")
    return folder.newest() or folder.last


def open_model(
    run: str | PathLike[str], trust: bool, device: str, consent: str
) -> tuple[Model, Checkpoint]:
    """Load a model. `consent` is the flag that an error suggests for trusting the run's classes."""
    place, path = one_device(device), locate(Path(run).expanduser())
    saved = read_checkpoint(path)
    model = model_of(saved, path, trust, consent).to(place)
    model.summary = saved["summary"]
    if folder := RunFolder.around(path.absolute()):
        model.run = folder.path
        with suppress(ValueError):
            summary = folder.read_summary() if path.name == folder.last.name else None
            model.summary = summary or model.summary
    return model, saved


def model_of(saved: Checkpoint, path: Path, trust: bool, consent: str = "trust=True") -> Model:
    """Build a checkpoint's model on the CPU. Unknown training keys in its config are ignored."""
    try:
        config = schema.ModelConfig.model_validate(saved["config"].get("model"), extra="ignore")
    except ValidationError as error:
        raise UserError(f"{path} has no valid model in its config: {error}") from None
    data = data_info(saved)
    slice_size = saved["config"]["parallel"]["micro_batch"] if saved["sliced"] else None

    def network(role: str, state: str) -> Adapter:
        if not trust:
            require_trust(targets_of(f"model.{role}", getattr(config, role)), path, consent)
        with globals_restored():
            (adapter,) = build((role,), config, data, slice_size or 2)
        try:
            adapter.network.load_state_dict(saved[state])
        except RuntimeError as error:
            raise UserError(
                f"{path} does not fit the {role}'s class as it is now: {error}"
            ) from None
        return adapter

    generator = network("generator", "averaged_generator")
    critic, noisy = partial(network, "critic", "critic"), "generator" in (saved["dealt"] or ())
    return Model(generator, critic, config, data, slice_size, noisy)
