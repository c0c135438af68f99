"""Stores a sweep's base config in its folder, and gives each new trial its values."""

from pathlib import Path
from typing import Any

import yaml

from wgan import UserError
from wgan.config.request import Request
from wgan.config.source import SAVED, read_values
from wgan.config.sweep_base import BASE, SweepBase, current_base, kept_values
from wgan.config.validate import OLDER_LOSSES
from wgan.config.values import flatten, with_absolute_paths
from wgan.system import files

BASE_FILE = "base_config.yaml"


def base_values(request: Request) -> dict[str, Any]:
    """Return the values that a new trial takes from the base config instead of from the files."""
    sweep, current = request.folder.parent, current_base(request)
    with files.locked(sweep):
        # A command that was refused before any trial began does not bind the next one.
        stored = _read(sweep / BASE_FILE) if has_trials(sweep) else {}
        if current.keys() - stored.keys():
            stored = current | stored
            _write(sweep, stored)
    return kept_values(request, stored, current)


def adopt_older_sweep(sweep: Path) -> None:
    """A sweep of wgan 0.2 has its base config only in multirun.yaml, which Hydra replaces."""
    if not (has_trials(sweep) and (sweep / "multirun.yaml").is_file()):
        return
    with files.locked(sweep):
        if not (sweep / BASE_FILE).exists():
            composed = read_values(sweep, "multirun")
            composed.pop("hydra", None)
            if values := flatten(with_absolute_paths(composed)):
                if not values.get("loss._target_"):
                    values["loss._target_"] = OLDER_LOSSES.get(values.get("loss.name", ""))
                _write(sweep, {BASE: values})


def has_trials(sweep: Path) -> bool:
    return any(sweep.glob(f"[0-9]*/{SAVED}/config.yaml"))


def _read(path: Path) -> SweepBase:
    stored = read_values(path.parent, path.stem) if path.exists() else {}
    if not all(isinstance(values, dict) for values in stored.values()):
        raise UserError(f"{path} is damaged. Repair it, or remove it to take today's defaults.")
    return stored


def _write(sweep: Path, base: SweepBase) -> None:
    files.replace(sweep / BASE_FILE, yaml.safe_dump(base, allow_unicode=True).encode())
