"""One run as the user has asked for it, before any saved run is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from wgan import UserError
from wgan.config import loader, schema
from wgan.config.command import Command
from wgan.config.hydra_errors import plain_errors
from wgan.config.provenance import Provenance
from wgan.config.source import as_dict
from wgan.config.values import flatten, key_of


@dataclass(frozen=True)
class Request:
    """A command makes one request, or one for each trial of its sweep."""

    command: Command
    values: dict[str, Any]  # as Hydra has composed them, not yet validated
    provenance: Provenance
    folder: Path  # Hydra's output folder
    named: bool  # whether the user or a sweep named that folder, rather than the clock
    swept: tuple[str, ...] | None = None  # in a sweep: the keys that it varies
    numbered: bool = False  # whether the sweep numbers its trials' folders, as by default

    @classmethod
    def of(cls, command: Command, overrides: Sequence[str] | None = None) -> Self:
        """Compose a request without Hydra's application. `overrides` replace the command's."""
        words = command.overrides if overrides is None else overrides
        config, provenance = loader.compose(command, words)
        with plain_errors():
            values = as_dict(OmegaConf.create(loader.job_values(config)))
            folder = Path(str(config.hydra.run.dir)).absolute()
        swept = () if config.hydra.mode == RunMode.MULTIRUN else None
        return cls(command, values, provenance, folder, is_named(config.hydra), swept)

    @classmethod
    def of_hydra_job(cls, command: Command, config: DictConfig) -> Self:
        """Return the request of the job that Hydra's application is running."""
        hydra: Any = HydraConfig.get()
        with plain_errors():
            values, provenance = as_dict(config), loader.provenance_of_job(command, hydra)
        folder = Path(hydra.runtime.output_dir)
        if hydra.mode != RunMode.MULTIRUN:
            return cls(command, values, provenance, folder, is_named(hydra))
        typed = [o.key_or_group for o in command.parsed if o.is_sweep_override()]
        swept = (*typed, *map(key_of, hydra.sweeper.get("params") or ()))
        return cls(command, values, provenance, folder, True, swept, is_numbered(hydra))

    # The next three are needed before the checkpoint is read, and so before there is a `Config`.

    @property
    def resume(self) -> str | None:
        value = self.values.get("resume")
        if not isinstance(value, str | None):
            raise UserError(f"resume must be a run folder, a checkpoint or auto, not {value!r}.")
        return value

    @property
    def strategy(self) -> str | None:
        return flatten(self.values).get("parallel.name")

    @property
    def timeout(self) -> float:
        given = flatten(self.values).get("parallel.timeout")
        return given if isinstance(given, int | float) else schema.TIMEOUT_SECONDS


def is_named(hydra_config: DictConfig) -> bool:
    """Whether another run or rank can get this folder's name. The default has the microsecond."""
    return "%f" not in str(as_dict(hydra_config.run, resolve=False)["dir"])


def is_numbered(hydra_config: DictConfig) -> bool:
    """Whether trials are named by their number. If not, several sweeps may share a folder."""
    return as_dict(hydra_config.sweep, resolve=False)["subdir"] == "${hydra.job.num}"
