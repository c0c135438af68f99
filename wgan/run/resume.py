"""What `resume` means for a start: its folder, the state that it goes on from, and its config."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from wgan import UserError
from wgan.config import Config, classes, flatten, parse, to_dict
from wgan.config.compose import Command, Composed
from wgan.config.job import RunPaths
from wgan.config.validate import ABSENT, with_values
from wgan.parallel.context import DistributedContext
from wgan.run.checkpoint import Checkpoint
from wgan.run.folder import RunFolder, read_checkpoint

# These describe one start on one machine, so the saved values mean nothing now.
NOT_INHERITED = ("parallel.name", "parallel.devices", "threads", "device", "resume", "trust")
# With another value of these, the saved weights would belong to another experiment.
FIXED = (
    *("seed", "init", "model.", "loss.name", "loss._target_", "train.optimizer"),
    *("data.name", "data._target_", "data.size", "data.channels"),
)
# With another value of these, the run would go on, but learn something else.
RECIPE = ("train.", "loss.", "precision")
# The keys that tell which file of a group was chosen.
NAMED_BY = {
    "data": ("data.name",),
    "loss": ("loss.name", "loss._target_"),
    "model": ("model.generator._target_", "model.critic._target_"),
}


@dataclass(frozen=True)
class Request:
    """What the user asked for, before any run's file is read."""

    command: Command
    asked: Composed
    folder: Path  # Hydra's output folder
    named: bool  # by the user or a sweep, and not by the clock
    swept: tuple[str, ...] | None = None  # in a sweep: the keys that it varies
    numbered: bool = False  # whether a sweep names its trials by their place, as by default
    program: tuple[str, ...] = ("wgan", "train")  # for the command that resumes

    @property
    def resume(self) -> str | None:
        value = self.asked.values.get("resume")
        if not isinstance(value, str | None):
            raise UserError(f"resume must be a run folder, a checkpoint or auto, not {value!r}.")
        return value

    @property
    def folder_key(self) -> str:
        return "hydra.run.dir" if self.swept is None else "hydra.sweep.dir"


def run_paths(request: Request) -> RunPaths:
    """A run goes on in its folder only from its newest checkpoint. All else gets a new folder."""
    folder = RunFolder(request.folder)
    if request.resume is None:
        return RunPaths(folder.path)
    if request.resume == "auto":
        return RunPaths(folder.path, folder.newest(), in_place=True)
    given = Path(os.path.abspath(Path(request.resume).expanduser()))  # noqa: PTH100
    run = RunFolder(given) if given.is_dir() else RunFolder.around(given)
    if run is None:
        return RunPaths(folder.path, given)
    run = RunFolder(run.path.resolve())
    source = run.newest() or run.last if given.is_dir() else given
    if request.named and request.folder.resolve() != run.path:
        return RunPaths(folder.path, source, run.path)
    if given.is_dir() or not given.is_file() or run.is_newest(given):
        return RunPaths(run.path, source, in_place=True)
    if request.named:
        names = (f"{run.path}_from_{given.stem}{f'_{n}' * (n > 1)}" for n in count(1))
        folder = RunFolder(next(Path(name) for name in names if not Path(name).exists()))
    return RunPaths(folder.path, source, run.path)


def saved_state(
    request: Request, paths: RunPaths, context: DistributedContext
) -> Checkpoint | None:
    """The newest checkpoint on any node, since a restart may have moved rank 0."""
    if context.rank == 0 and not paths.in_place and RunFolder(paths.folder).holds_run():
        raise UserError(
            f"{paths.folder} already holds a run. To go on with it add resume=auto, "
            f"or choose another {request.folder_key}."
        )
    if request.resume is None:
        return None
    source = paths.checkpoint
    here = source and context.local_rank == 0 and (request.resume == "auto" or source.exists())
    saved = read_checkpoint(source) if source and here else None
    iterations = context.gather(saved["iteration"] if saved else -1)
    if max(iterations) < 0 and source and request.resume != "auto":
        return read_checkpoint(source)  # which says why it cannot
    return context.broadcast(saved, iterations.index(max(iterations)))


def resumed_config(
    request: Request, paths: RunPaths, saved: Checkpoint, earlier: list[str]
) -> Config:
    """The saved config, with what the user asks for now on top.

    `earlier`: the overrides of the run's earlier starts.
    """
    try:
        before = to_dict(parse(saved["config"]))
    except UserError as error:
        raise UserError(
            f"the saved config cannot be trained on, as if from a newer wgan: {error}"
        ) from None
    asked = flatten(with_absolute_paths(request.asked.values))
    edits = _edited_keys(request.asked, saved, earlier)
    on_top = {key: asked.get(key, ABSENT) for key in edits | set(NOT_INHERITED)}
    parallel = before["parallel"]
    if on_top.get("parallel.micro_batch") is None and (saved["sliced"] or parallel["exact"]):
        on_top.pop("parallel.micro_batch", None)  # null means to choose, and the run has chosen

    grid = request.swept is not None and request.resume == "auto"
    advice = "Leave it out, or start a new run."
    if grid:
        advice = (
            "Trials are numbered by their place in the grid, so give a changed grid a new "
            f"hydra.sweep.dir. Or remove {paths.folder} to train that trial anew."
        )
    old = flatten(before)
    for key in (key for prefix in FIXED for key in sorted(on_top) if key.startswith(prefix)):
        value, was = on_top[key], old.get(key, ABSENT)
        if key == "data.size" and value == [was, was]:
            continue
        if value != was and not (key == "loss.name" and before["loss"]["_target_"]):
            raise UserError(
                f"{key} is {as_typed(was)} in the saved run, and {as_typed(value)} would make it "
                f"another experiment. {advice}"
            )
    config = parse(with_values(before, on_top))
    # A sweep that is run again may make its trials longer, and not turn them into others.
    others = [line for key, line in changes(saved, config).items() if is_recipe(key)]
    if grid and others:
        raise UserError(f"{paths.folder} holds another trial: {'; '.join(others)}. {advice}")
    return config


def require_consent(config: Config, asked: Composed, source: Path) -> None:
    """Naming a class on the command line, or in a file of one's own, is consent too."""
    if not config.trust:
        given, own = flatten(asked.values), asked.typed | asked.set_by("user")
        named = classes.targets(to_dict(config)).items()
        classes.require_trust(
            {key: target for key, target in named if key not in own or given.get(key) != target},
            source,
            "trust=true",
        )


def changes(saved: Checkpoint, config: Config) -> dict[str, str]:
    """A line for each key that this start changes."""
    before, now = flatten(to_dict(parse(saved["config"]))), flatten(to_dict(config))
    pairs = {key: (before.get(key, ABSENT), now.get(key, ABSENT)) for key in before | now}
    return {
        key: f"{key} changes from {as_typed(was)} to {as_typed(value)}"
        for key, (was, value) in pairs.items()
        if key not in NOT_INHERITED and was != value
    }


def is_recipe(key: str) -> bool:
    return key.startswith(RECIPE) and key != "train.iterations"


def as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def with_absolute_paths(values: Mapping[str, Any]) -> dict[str, Any]:
    """As a run saves them, so that a resume finds them from any working folder."""
    flat, found = flatten(values), {}
    for key in "data.root", "init", "log.feature_model":
        if isinstance(flat.get(key), str) and flat[key]:
            path = Path(flat[key]).expanduser()
            if key != "log.feature_model" or path.is_dir():  # or it is a name on the Hub
                found[key] = str(path.resolve())
    return with_values(values, found)


def _edited_keys(asked: Composed, saved: Checkpoint, earlier: list[str]) -> set[str]:
    """The keys that the user sets now. A shipped value is none, since it may have changed in an
    upgrade: of a shipped group, only the choice itself counts."""
    keys, before, now = set(asked.chosen), saved["own_files"], asked.own_files
    for group in asked.groups:
        keys.update(NAMED_BY.get(group, ()))
    typed = {
        f"{group}/{name}"
        for group, name in asked.groups.items()
        if f"{group}={name}" not in earlier
    }
    for file in asked.files:
        is_own = file.owner != "shipped"
        # A shipped experiment that has just been chosen, on the command line or in the user's file.
        is_new = file.name in typed or bool(before and now and file.name not in before)
        if is_own or (is_new and file.name.startswith("experiment/")):
            keys.update(file.keys, before.get(file.name, ()))  # a line that has gone is an edit too
            keys.update(key for group in file.groups for key in NAMED_BY.get(group, ()))
    for name in before.keys() - now.keys() if now else ():
        keys.update(before[name] if name.startswith("experiment/") else ())
    return keys
