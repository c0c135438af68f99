"""Everything that is settled before the first iteration."""

from dataclasses import dataclass
from pathlib import Path

from wgan.config import Config
from wgan.data import DataInfo


@dataclass(frozen=True)
class Job:
    config: Config
    folder: Path
    data: DataInfo
    checkpoint: bytes | None  # the content, since other nodes may not see the file
    notes: tuple[str, ...]  # for the top of the log
    overrides: tuple[str, ...]
    resume_command: str
