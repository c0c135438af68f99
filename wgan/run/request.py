"""What the user asked for on the command line, before any file is read."""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wgan.config import parse
from wgan.config.compose import key_of, quoted
from wgan.config.resume import NOT_INHERITED
from wgan.errors import UserError


@dataclass(frozen=True)
class Request:
    values: dict[str, Any]  # the composed config
    chosen: frozenset[str]  # its keys that the user set
    overrides: tuple[str, ...]
    folder: Path  # Hydra's output folder
    folder_is_named: bool  # by the user or a sweep, and not by the clock
    sweeping: bool

    @property
    def resume(self) -> str | None:
        value = self.values.get("resume")
        if value is not None and type(value) not in (str, int):
            raise UserError(f"resume must be a run folder, a checkpoint or auto, not {value!r}.")
        return None if value is None else str(value)

    @property
    def continues_grid(self) -> bool:
        return self.sweeping and self.resume == "auto"

    @property
    def folder_key(self) -> str:
        return "hydra.sweep.dir" if self.sweeping else "hydra.run.dir"

    def check(self) -> None:
        """A resumed run's config can be checked only once it is merged with the saved one."""
        if self.resume is None:
            parse(self.values)

    def resume_command(self, folder: Path, launcher: bool) -> str:
        """With the overrides that a resume does not inherit, and consent to the user's classes."""
        script = Path(sys.argv[0])
        program = ["python", str(script)] if script.name == "train.py" else ["wgan", "train"]
        again = {*NOT_INHERITED, "parallel", "model.generator._target_", "model.critic._target_"}
        kept = [o for o in self.overrides if key_of(o) in again - {"resume"}]
        words = [quoted(f"resume={folder}"), *kept]
        if launcher:
            return f"torchrun [the same options] {shlex.join([str(script), *words])}"
        return shlex.join([*program, *words])
