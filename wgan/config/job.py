"""The one record that goes from the command line to the workers."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from wgan.config.schema import Config


@dataclass(frozen=True)
class RunPaths:
    folder: Path  # the run folder to write to
    checkpoint: Path | None = None  # the file to resume from
    parent: Path | None = None  # the run that holds the checkpoint, if that is not `folder`
    in_place: bool = False  # whether `folder` may already hold this run


@dataclass(frozen=True)
class Job:
    """One run, with everything that is known before its data is loaded."""

    config: Config
    paths: RunPaths
    saved: dict[str, Any] | None = None  # the checkpoint to resume from
    notes: tuple[str, ...] = ()  # lines for the log
    overrides: tuple[str, ...] = ()  # for .hydra/overrides.yaml
    own_files: dict[str, list[str]] = field(default_factory=dict)  # stored in checkpoints
    swept: tuple[str, ...] = ()  # the keys that the run's sweep varies
    shares_data: bool = False  # whether it must get the images of its sweep's other trials
    resume_command: str = ""
    explicit: frozenset[str] = frozenset()  # keys that `apply_findings` may not change or ignore

    @property
    def iterations_left(self) -> int:
        return self.config.train.iterations - (self.saved["iteration"] if self.saved else 0)

    def with_notes(self, notes: list[str]) -> "Job":
        return replace(self, notes=(*self.notes, *notes))

    def with_config(self, **changes: Any) -> "Job":
        """Return a copy with other config values, which are not validated."""
        return replace(self, config=self.config.replace(**changes))
