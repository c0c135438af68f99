"""Hydra's callback, and the checks on a sweep before its first trial and after its last."""

import itertools
import math
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

import yaml
from hydra.core.override_parser.types import ChoiceSweep, IntervalSweep, Override, RangeSweep
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from wgan import UserError
from wgan.config.command import Command, quoted
from wgan.config.loader import compose
from wgan.config.request import Request, is_numbered
from wgan.config.values import key_of
from wgan.sweep.base import BASE_FILE, adopt_older_sweep, has_trials
from wgan.system import console, errors, files, stop
from wgan.system.cluster import is_first_rank

HYDRAS_FILES = ("multirun.yaml", "optimization_results.yaml")


class Hooks(Callback):
    """Hydra builds this object itself, so it shares its state with the command through the class.

    A failed check exits, because Hydra would turn an exception into a warning. Every rank runs the
    checks.
    """

    command = Command(())
    new_folders: ClassVar[list[Path]] = []  # the folders that Hydra is about to make for one run
    sweep: Path | None = None
    new_sweep: ClassVar[list[Path]] = []
    finishable = False  # whether `resume=auto` would finish the sweep
    submitted = False  # whether its trials are jobs that outlive this command

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        Hooks.new_folders = files.missing_folders(Path(str(config.hydra.run.dir)).absolute())
        if _named_folders() == {"hydra.sweep.dir"}:
            _no_effect("hydra.sweep.dir", "this is one run. Add -m, or set hydra.run.dir")

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        console.output_is_result = False
        if _named_folders() == {"hydra.run.dir"}:
            _no_effect("hydra.run.dir", "a sweep writes to hydra.sweep.dir")
        *ignored, last = [None, *(w for w in self.command.overrides if key_of(w) == "sweep")]
        for word in set(ignored) - {None, last}:
            _no_effect(str(word), f"a command takes one sweep= config, here {last}")
        folder = Path(str(config.hydra.sweep.dir)).absolute()
        try:
            _check_sweeper(self.command, config.hydra)
            _check_folder(self.command, config, folder)  # before Hydra replaces its files
            _check_effect(self.command, new_sweep=not has_trials(folder))
            adopt_older_sweep(folder)
        except UserError as error:
            errors.fail(error)
        for path in (folder / name for name in HYDRAS_FILES):
            if path.is_symlink():  # Hydra would write through it
                path.unlink(missing_ok=True)
        sources = {word for word in self.command.overrides if key_of(word) == "resume"}
        from_scratch = sources <= {"resume=auto"} and config.get("resume") in (None, "auto")
        Hooks.finishable = from_scratch and not is_search(config.hydra)
        Hooks.submitted = is_submitted(config.hydra)
        Hooks.sweep, Hooks.new_sweep = folder, files.missing_folders(folder)

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        if not is_search(config.hydra) or stop.received():
            return
        path = Path(config.hydra.sweep.dir, HYDRAS_FILES[1])
        found = yaml.safe_load(path.read_bytes()) or {}  # empty while another rank rewrites it
        if found.get("best_value") == math.inf:
            console.err.error(
                "Error: every trial diverged or collapsed, so these best parameters mean nothing. "
                "Search lower values of train.lr."
            )
            sys.exit(errors.DIVERGED)


@contextmanager
def watching(command: Command) -> Iterator[None]:
    """Wrap Hydra's application.

    Say how to finish a stopped sweep, and remove a refused one's files.
    """
    Hooks.command, Hooks.new_folders, Hooks.sweep, stopped = command, [], None, False
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as end:
        stopped = not isinstance(end, SystemExit) or end.code in [128 + n for n in stop.signals()]
        raise
    finally:
        if Hooks.sweep and Hooks.submitted and stopped:
            _say_once("The submitted jobs are still running. On SLURM, scancel stops them.")
        elif Hooks.sweep and Hooks.finishable and is_first_rank() and (stopped or stop.received()):
            folder = shlex.quote(quoted(f"hydra.sweep.dir={Hooks.sweep}"))
            _say_once(f"To finish the grid, add to the same overrides: resume=auto {folder}")
        elif Hooks.sweep and Hooks.new_sweep and not any(Hooks.sweep.glob("*/")):
            from wgan.sweep.data import DATA_FILE  # late, since it imports torch

            with suppress(OSError), files.no_empty_folders(Hooks.sweep, Hooks.new_sweep):
                for name in (*HYDRAS_FILES, BASE_FILE, DATA_FILE):
                    (Hooks.sweep / name).unlink(missing_ok=True)


def check_words(command: Command) -> None:
    """Refuse the typing mistakes for which Hydra's own message would not help."""
    flags, swept = command.flags, [o for o in command.parsed if o.is_sweep_override()]
    if flags and not flags[0].startswith("-"):
        raise UserError(f"cannot read '{flags[0]}'. Write KEY=VALUE, such as train.lr=1e-3.")
    if swept and not flags:  # the config itself may make it a sweep
        others = [
            word
            for word in command.overrides
            if key_of(word) not in [o.key_or_group for o in swept]
        ]
        if compose(command, others)[0].hydra.mode is None:
            raise UserError(
                f"{swept[0].input_line} is a sweep. To sweep add -m; for a list write [a,b]."
            )


def is_search(hydra_config: Any) -> bool:
    return "optuna" in hydra_config.sweeper._target_


def is_submitted(hydra_config: Any) -> bool:
    """Whether submitit runs each trial as a job of its own."""
    return "submitit" in hydra_config.launcher._target_


def _check_sweeper(command: Command, hydra_config: Any) -> None:
    if "SlurmLauncher" in hydra_config.launcher._target_ and not shutil.which("srun"):
        raise UserError(
            "submitit_slurm needs SLURM, and srun was not found. Run this on the cluster's login "
            "node, or use hydra/launcher=submitit_local."
        )
    if is_search(hydra_config):
        for key in "n_trials", "n_jobs":
            if (value := hydra_config.sweeper[key]) < 1:
                raise UserError(f"hydra.sweeper.{key} must be at least 1, not {value}.")
    elif "BasicSweeper" in hydra_config.sweeper._target_ and any(
        o.is_interval_sweep() for o in command.parsed
    ):
        raise UserError("a grid takes lists such as 1,2. For an interval, add sweep=optuna.")


def _check_folder(command: Command, config: DictConfig, folder: Path) -> None:
    resumes = config.get("resume") or "resume" in map(key_of, command.overrides)
    if is_numbered(config.hydra) and not resumes and any(folder.glob("[0-9]*/[!.]*")):
        raise UserError(
            f"{config.hydra.sweep.dir} already holds a sweep. To continue it add resume=auto, "
            "or choose another hydra.sweep.dir."
        )


def _check_effect(command: Command, new_sweep: bool) -> None:
    """Refuse a key that no trial of the sweep uses."""
    from wgan.config.resolve import unused_keys_of_trial  # late, since it imports torch

    unused: dict[str, str] | None = None
    for words in itertools.product(*map(_choices, command.parsed)):
        try:
            request = Request.of(command, words)
            if request.resume not in (None, "auto"):
                return  # the trials get their configs from saved runs
            found = unused_keys_of_trial(request, new_sweep)
        except UserError:
            return  # that trial will report the error
        unused = found if unused is None else {key: unused[key] for key in unused if key in found}
        if not unused:
            return
    for key, reason in (unused or {}).items():
        raise UserError(f"{key} has no effect in any trial: {reason}. Leave it out.")


def _choices(override: Override) -> list[str]:
    """Return the overrides that a swept one expands to. A range is represented by its start."""
    value, key = override.value(), override.get_key_element()
    if isinstance(value, IntervalSweep | RangeSweep):
        return [f"{key}={value.start}"]
    if isinstance(value, ChoiceSweep):
        return [f"{key}={choice}" for choice in override.sweep_string_iterator()]
    return [str(override.input_line)]


def _named_folders() -> set[str]:
    return set(map(key_of, Hooks.command.overrides)) & {"hydra.run.dir", "hydra.sweep.dir"}


def _no_effect(override: str, reason: str) -> None:
    _say_once(f"WARNING: {override} has no effect: {reason}.")


def _say_once(line: str) -> None:
    if is_first_rank():
        console.err.info(line)
