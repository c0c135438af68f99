"""Composes a command's config with Hydra, and records which file set each key.

Hydra has no public interface for that. Its private modules are used here and in `source` alone.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import hydra.version
from hydra._internal import hydra as application
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import IConfigRepository
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.default_element import ResultDefault
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from wgan import UserError
from wgan.config.command import Command, parse_overrides
from wgan.config.hydra_errors import plain_errors
from wgan.config.loss_choice import apply_loss_choice
from wgan.config.provenance import ConfigFile, Provenance, is_shipped_file
from wgan.config.source import CONF, FileConfigSource, as_dict, is_saved, loss_files
from wgan.config.values import flatten, key_of


class Loader(ConfigLoaderImpl):
    provenance: Provenance  # of the config that was composed last
    _files: tuple[ConfigFile, ...]
    _ready: tuple[list[str], DictConfig] | None = None

    def load_configuration(
        self,
        config_name: str | None,
        overrides: list[str],
        run_mode: RunMode,
        from_shell: bool = True,
        validate_sweep_overrides: bool = True,
    ) -> DictConfig:
        """Hydra first composes without validation, only to read `hydra.mode`. That is reused."""
        ready, self._ready = self._ready, None
        if ready and ready[0] == overrides and run_mode == RunMode.RUN:
            return ready[1]
        if not validate_sweep_overrides:
            with suppress(HydraException):  # a sweep does not compose as one run
                config = self.load_configuration(config_name, overrides, RunMode.RUN)
                self._ready = overrides, config
                return config
        config = super().load_configuration(
            config_name, overrides, run_mode, from_shell, validate_sweep_overrides
        )
        self.provenance = apply_loss_choice(config, _provenance(config, self._files))
        return config

    def _compose_config_from_defaults_list(
        self, defaults: list[ResultDefault], repo: IConfigRepository
    ) -> DictConfig:
        ours = [d for d in defaults if not str(d.config_path).startswith("hydra/")]
        self._files = tuple(_file(repo, str(d.config_path), d.package or "") for d in ours)
        return super()._compose_config_from_defaults_list(defaults, repo)


class Application(application.Hydra):
    """Hydra's application, with two changes to what `--cfg` and `--info` print."""

    def get_sanitized_cfg(self, cfg: DictConfig, cfg_type: str) -> DictConfig:
        """`--cfg` leaves out a shipped loss's class, so that `loss.name` can be edited alone."""
        values = flatten(job_values(cfg))
        name = str(values.get("loss.name"))
        file = loss_files().get(name, {})
        if (
            is_shipped_file("loss", name, file)
            and values.get("loss._target_") == file["loss._target_"]
        ):
            cfg.loss._target_ = None
        return super().get_sanitized_cfg(cfg, cfg_type)

    def show_info(self, *arguments: Any, **keywords: Any) -> None:
        logging.raiseExceptions = False  # or each line of `--info | head` would print a traceback
        super().show_info(*arguments, **keywords)


@contextmanager
def installed() -> Iterator[None]:
    """Have Hydra use `FileConfigSource`, `Loader` and `Application` in place of its own."""
    Plugins.instance()  # this registers the stock source, which would otherwise come later
    sources, names = SourcesRegistry.instance().types, vars(application)
    stock = sources["file"], names["ConfigLoaderImpl"], names["Hydra"]
    sources["file"] = FileConfigSource
    names.update(ConfigLoaderImpl=Loader, Hydra=Application)
    try:
        yield
    finally:
        sources["file"], names["ConfigLoaderImpl"], names["Hydra"] = stock


def compose(command: Command, overrides: Sequence[str]) -> tuple[DictConfig, Provenance]:
    """Compose one run's config from the command's files, without running Hydra's application."""
    words = ["hydra.job.name=wgan", *command.hydra_overrides(), *overrides]
    if any(override.is_sweep_override() for override in parse_overrides(words)):
        raise UserError("a value with commas is a sweep. To sweep add -m; for a list write [a,b].")
    hydra.version.setbase("1.3")
    setup_globals()
    with installed(), plain_errors(words):
        search_path = create_config_search_path(str(command.path))
        if command.directory:
            anchor = SearchPathQuery("schema")
            search_path.prepend("command-line", f"file://{command.directory}", anchor)
        loader = Loader(search_path)
        try:
            return loader.load_configuration(command.name, words, RunMode.RUN), loader.provenance
        except ValueError as error:  # as for a group that is given a number
            raise UserError(f"{str(error).rstrip('.')}. --help lists the groups.") from None


def provenance_of_job(command: Command, hydra_config: Any) -> Provenance:
    """Return the provenance of the job that Hydra's application is running."""
    latest = cast(Loader, GlobalHydra.instance().config_loader()).provenance
    words = as_dict(hydra_config.overrides, resolve=False)
    if latest.overrides == tuple(words["task"]):
        return latest
    return compose(command, words["hydra"] + words["task"])[1]  # a launcher composed it elsewhere


def job_values(config: DictConfig) -> dict[str, Any]:
    """Return a composed config without its `hydra` part. Interpolations stay unresolved."""
    keys = [str(key) for key in config if key != "hydra"]
    return as_dict(OmegaConf.masked_copy(config, keys), resolve=False)


def _provenance(config: DictConfig, files: tuple[ConfigFile, ...]) -> Provenance:
    overrides = tuple(as_dict(config.hydra.overrides, resolve=False)["task"])
    given = {key_of(word): word.partition("=")[2] for word in overrides}
    groups = {key: value for key, value in given.items() if key in config.hydra.runtime.choices}
    prefixes = tuple(f"{key}." for key in given if key not in groups)
    typed = [key for key in flatten(job_values(config)) if f"{key}.".startswith(prefixes)]
    return Provenance(files, overrides, groups, frozenset(typed))


def _file(repository: IConfigRepository, name: str, package: str) -> ConfigFile:
    found = repository.load_config(name)
    assert found is not None
    path = Path(found.path.removeprefix("file://"), f"{name}.yaml")
    group, _, choice = name.rpartition("/")
    content = as_dict(cast(DictConfig, found.config), resolve=False)
    values = flatten(content, f"{package}." if package else "")
    shipped = path.is_relative_to(CONF) and is_shipped_file(group, choice, values)
    return ConfigFile(
        name,
        "run" if is_saved(path) else "shipped" if shipped else "user",
        {key: value for key, value in values.items() if not key.startswith("hydra.")},
        tuple(str(getattr(each, "group", "")).lstrip("/") for each in found.defaults_list or ()),
    )
