"""Checks on a sweep as a whole. Hydra calls them before the first trial and after the last."""

import math
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import yaml
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from wgan import faults, stop
from wgan.config.compose import key_of, quoted, supplied
from wgan.errors import UserError
from wgan.machine import is_first_rank
from wgan.run.folder import holds_run
from wgan.terminal import excuse_lost_output


class Checks(Callback):
    """They exit, since Hydra would turn an exception into a warning. Every rank makes them."""

    grid: Path | None = None  # the sweep's folder, if `resume=auto` would finish it

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        if _named_folders(config) == {"hydra.sweep.dir"}:
            _no_effect("hydra.sweep.dir", "this is one run. Add -m, or set hydra.run.dir")

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        excuse_lost_output()
        if _named_folders(config) == {"hydra.run.dir"}:
            _no_effect("hydra.run.dir", "a sweep writes to hydra.sweep.dir")
        chosen = [word for word in _typed(config, "task") if key_of(word) == "sweep"]
        for word in chosen:
            if word != chosen[-1]:
                _no_effect(word, f"a command takes one sweep= config, here {chosen[-1]}")
        if is_search(config.hydra):
            for key in "n_trials", "n_jobs":
                if (value := config.hydra.sweeper[key]) < 1:
                    faults.fail(UserError(f"hydra.sweeper.{key} must be at least 1, not {value}."))
        if _would_overwrite(config):  # now, before Hydra replaces multirun.yaml
            faults.fail(
                UserError(
                    f"{config.hydra.sweep.dir} already holds a sweep. To go on with it add "
                    "resume=auto, or choose another hydra.sweep.dir."
                )
            )
        sources = {word for word in _typed(config, "task") if key_of(word) == "resume"}
        from_scratch = sources <= {"resume=auto"} and config.get("resume") in (None, "auto")
        if from_scratch and not is_search(config.hydra):
            Checks.grid = Path(config.hydra.sweep.dir).resolve()

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        if not is_search(config.hydra) or stop.received():
            return
        path = Path(config.hydra.sweep.dir, "optimization_results.yaml")
        found = yaml.safe_load(path.read_bytes()) or {}  # empty while a later rank rewrites it
        if found.get("best_value") == math.inf:
            print(
                "Error: every trial diverged, so these best parameters mean nothing. "
                "Search lower values of train.lr.",
                file=sys.stderr,
            )
            sys.exit(faults.DIVERGED)


@contextmanager
def advice_on_stop() -> Iterator[None]:
    """Each stopped trial says how it goes on, which leaves out those that never began."""
    Checks.grid, stopped = None, False
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as end:
        stopped = not isinstance(end, SystemExit) or end.code in [128 + n for n in stop.SIGNALS]
        raise
    finally:
        if Checks.grid and (stopped or stop.received()):
            folder = shlex.quote(quoted(f"hydra.sweep.dir={Checks.grid}"))
            _say_once(f"To finish the grid, add to the same overrides: resume=auto {folder}")


def is_search(hydra_config: Any) -> bool:
    return "optuna" in hydra_config.sweeper._target_


def _typed(config: DictConfig, kind: str) -> list[str]:
    """The overrides of Hydra's own keys (`hydra`) or of all others (`task`), unresolved."""
    return cast(list[str], OmegaConf.to_container(config.hydra.overrides[kind]))


def _named_folders(config: DictConfig) -> set[str]:
    keys = {key_of(word) for word in set(_typed(config, "hydra")) - set(supplied())}
    return keys & {"hydra.run.dir", "hydra.sweep.dir"}


def _no_effect(override: str, reason: str) -> None:
    _say_once(f"WARNING: {override} has no effect: {reason}.")


def _say_once(line: str) -> None:
    if is_first_rank():
        print(line, file=sys.stderr)


def _would_overwrite(config: DictConfig) -> bool:
    """Sweeps can share a folder if they name their trials by something other than a number."""
    unresolved = cast(dict[str, Any], OmegaConf.to_container(config.hydra.sweep))
    named = map(key_of, _typed(config, "task"))
    if config.get("resume") or "resume" in named or unresolved["subdir"] != "${hydra.job.num}":
        return False
    folders = Path(config.hydra.sweep.dir).glob("*")
    return any(folder.name.isdigit() and holds_run(folder) for folder in folders)
