"""The names of a run's files, and the readers that need no torch, which takes seconds to import."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import yaml

from wgan import UserError
from wgan.config.source import SAVED

Summary = dict[str, Any]


class RunFiles:
    def __init__(self, path: Path) -> None:
        self.path, self.checkpoints = path, path / "checkpoints"
        self.samples = path / "samples"
        self.last, self.best = self.checkpoints / "last.pt", self.checkpoints / "best.pt"
        self.log_file, self.summary_file = path / "train.log", path / "summary.json"
        self.config_file, self.overrides_file = (
            path / SAVED / f"{n}.yaml" for n in ("config", "overrides")
        )

    @classmethod
    def around(cls, file: Path) -> Self | None:
        """Return the run that saved this checkpoint, or None if it is outside a run folder."""
        folder = cls(file.parent.parent)
        named = re.fullmatch(r"(last|best|\d{7,}|finished_[\d_]+)\.pt", file.name)
        return (
            folder
            if named and file.parent == folder.checkpoints and folder.config_file.exists()
            else None
        )

    @classmethod
    def below(cls, folder: Path) -> list[Self]:
        return [
            cls(found.parent.parent) for found in sorted(folder.glob(f"**/{SAVED}/config.yaml"))
        ]

    def holds_run(self) -> bool:
        signs = self.summary_file, self.log_file, self.config_file
        return any(self.checkpoints.glob("*.pt")) or any(path.exists() for path in signs)

    def newest(self) -> Path | None:
        """Return the checkpoint to resume from.

        A dead link counts, so that reading it fails loudly.
        """
        dead = self.checkpoints.is_symlink() and not self.checkpoints.exists()
        if dead or self.last.is_symlink() or self.last.exists() or self._numbered():
            return self.last
        return self.best if self.best.is_file() else None

    def finished(self) -> list[Path]:
        """Return the checkpoints that the run had finished with before extensions, oldest first."""
        return sorted(self.checkpoints.glob("finished_*.pt"))

    def is_newest(self, file: Path) -> bool:
        newest = self.newest()
        return bool(newest and newest.is_file() and file.read_bytes() == newest.read_bytes())

    def read_summary(self) -> Summary | None:
        """Return summary.json, or None for a live or killed run.

        Raise ValueError if it is damaged.
        """
        if not self.summary_file.exists():
            return None
        summary = json.loads(self.summary_file.read_bytes())
        if not isinstance(summary, dict) or not isinstance(summary.get("iteration"), int):
            raise ValueError("it has no iteration")
        return summary

    def finished_at(self, iteration: int) -> bool:
        """Whether summary.json says that the run has finished at this iteration."""
        with suppress(ValueError):
            summary = self.read_summary() or {}
            return (summary.get("status"), summary.get("iteration")) == ("finished", iteration)
        return False

    def read_overrides(self) -> list[str]:
        """Return the overrides of every start of the run, oldest first."""
        path = self.overrides_file
        with suppress(yaml.YAMLError, RecursionError):
            found = yaml.safe_load(path.read_bytes()) or [] if path.is_file() else []
            if isinstance(found, list) and all(isinstance(override, str) for override in found):
                return found
        raise UserError(f"{path} is damaged. Repair it, or remove it: the run opens without it.")

    def _numbered(self) -> list[Path]:
        """Return the numbered checkpoints, newest first."""
        paths = [
            path for path in self.checkpoints.glob("*.pt") if re.fullmatch(r"\d{7,}", path.stem)
        ]
        return sorted(paths, key=lambda path: -int(path.stem))
