"""Checks on a sweep as a whole. Hydra calls them before the first trial and after the last."""

import json
import os
import sys
from pathlib import Path
from typing import Any, cast

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from wgan.commands.faults import DIVERGED
from wgan.commands.overrides import key_of
from wgan.run.folder import holds_run


class Checks(Callback):
    """They exit, since Hydra would turn an exception into a warning."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        if is_search(config.hydra):
            for key in "n_trials", "n_jobs":
                if (value := config.hydra.sweeper[key]) < 1:
                    sys.exit(f"Error: hydra.sweeper.{key} must be at least 1, not {value}.")
        if _owns_folder() and _would_overwrite(config):  # now, before Hydra replaces multirun.yaml
            sys.exit(
                f"Error: {config.hydra.sweep.dir} already holds a sweep. To go on with it add "
                "resume=auto, or choose another hydra.sweep.dir."
            )

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        if not (_owns_folder() and is_search(config.hydra)):
            return
        summaries = Path(config.hydra.sweep.dir).glob("**/summary.json")
        if {json.loads(path.read_bytes())["status"] for path in summaries} == {"diverged"}:
            print(
                "Error: every trial diverged, so these best parameters mean nothing. "
                "Search lower values of train.lr.",
                file=sys.stderr,
            )
            sys.exit(DIVERGED)


def is_search(hydra_config: Any) -> bool:
    return "optuna" in hydra_config.sweeper._target_


def _owns_folder() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _would_overwrite(config: DictConfig) -> bool:
    """Sweeps can share a folder if they name their trials by something other than a number."""
    unresolved = cast(dict[str, Any], OmegaConf.to_container(config.hydra.sweep))
    resumes = config.get("resume") is not None or "resume" in map(
        key_of, config.hydra.overrides.task
    )
    numbered = unresolved["subdir"] == "${hydra.job.num}"
    return numbered and not resumes and holds_run(Path(config.hydra.sweep.dir, "0"))
