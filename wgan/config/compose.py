"""From the words of a command to config values, and who set each of them."""

import argparse
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, cast

import hydra.version
import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import IConfigRepository
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from wgan import UserError
from wgan.config.source import CONF, PATH_KEYS, FileConfigSource, is_saved, our_source
from wgan.config.validate import flatten, unknown_key

# Any other file, also in conf/, is the user's own.
SHIPPED = {
    "": ("config",),
    "loss": ("clip", "gp", "lp", "r1", "r3gan"),
    "parallel": ("ddp", "dp", "single"),
    "recipe": ("photos",),
    "sweep": ("optuna", "side_by_side"),
    "data": ("array", "cifar10", "dataset", "fashion_mnist", "folder", "mnist"),
    "experiment": ("digits", "large_batch", "paper", "paper_cifar10", "photos", "smoke"),
    "model": ("deep", "fast", "paper", "photo", "resnet", "sharp", "wide"),
}
# Hydra's choices that need an extra of this package.
PLUGINS = {
    "hydra/launcher/joblib": "joblib",
    "hydra/launcher/submitit_local": "submitit",
    "hydra/launcher/submitit_slurm": "submitit",
    "hydra/sweeper/optuna": "optuna",
}
Owner = Literal["shipped", "user", "run"]


@dataclass(frozen=True)
class File:
    name: str  # as experiment/smoke
    owner: Owner
    keys: tuple[str, ...]  # those that it sets
    groups: tuple[str, ...]  # those that it chooses from


@dataclass(frozen=True)
class Composed:
    values: dict[str, Any]
    overrides: tuple[str, ...]  # without those of Hydra's own keys
    files: tuple[File, ...]
    hydra: DictConfig

    @cached_property
    def groups(self) -> dict[str, str]:
        """The choices on the command line."""
        typed = {key_of(word): word.partition("=")[2] for word in self.overrides}
        return {key: value for key, value in typed.items() if key in self.hydra.runtime.choices}

    @cached_property
    def typed(self) -> frozenset[str]:
        """The keys that the command line sets by name."""
        prefixes = tuple(f"{key_of(w)}." for w in self.overrides if key_of(w) not in self.groups)
        return frozenset(key for key in flatten(self.values) if f"{key}.".startswith(prefixes))

    def set_by(self, owner: Owner) -> frozenset[str]:
        """The keys whose value is from a file of that owner."""
        last = {key: file.owner for file in self.files for key in file.keys}
        return frozenset(key for key in last if last[key] == owner) - self.typed

    @cached_property
    def chosen(self) -> frozenset[str]:
        """All keys that do not have a shipped value."""
        return self.typed | self.set_by("user") | self.set_by("run")

    @cached_property
    def own_files(self) -> dict[str, list[str]]:
        """If any file is the user's: the keys of each. A resume finds edits by them."""
        if all(file.owner == "shipped" for file in self.files):
            return {}
        return {file.name: list(file.keys) for file in self.files}


@dataclass(frozen=True)
class Command:
    """The words after `wgan train`."""

    overrides: tuple[str, ...]
    flags: tuple[str, ...] = ()  # Hydra's others, such as -m
    path: Path = CONF
    name: str = "config"
    directory: Path | None = None  # more groups

    @classmethod
    def of(cls, words: Sequence[str]) -> Self:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        for flag in "path", "name", "dir":
            parser.add_argument(f"--config-{flag}")
        parser.add_argument("--local-rank", "--local_rank")  # also in the launcher's environment
        # Given -cp as an option, argparse would take Hydra's -c for its abbreviation.
        short = {"-cp": "--config-path", "-cn": "--config-name", "-cd": "--config-dir"}
        words = [re.sub(r"^-c[pnd](?==|$)", lambda found: short[found[0]], word) for word in words]
        try:
            given, words = parser.parse_known_args(words)
        except argparse.ArgumentError as error:
            raise UserError(f"{error}.") from None
        path, directory = (_folder(text) for text in (given.config_path, given.config_dir))
        name = (given.config_name or "config").removesuffix(".yaml")
        if not ((path or CONF) / f"{name}.yaml").is_file():
            raise UserError(
                f"there is no config named {name!r}. --config-path takes its folder, such as "
                "outputs/RUN/.hydra, and --config-name its name without .yaml."
            )
        overrides = [word for word in words if re.match(r"~|[^-].*=", word)]
        flags = tuple(word for word in words if word not in overrides)
        return cls(tuple(map(quoted, overrides)), flags, path or CONF, name, directory)

    @property
    def parsed(self) -> list[Override]:
        with plain_errors():
            return OverridesParser.create().parse_overrides(list(self.overrides))

    def for_hydra(self) -> list[str]:
        """Its command line."""
        flags = [f"--config-path={self.path}", f"--config-name={self.name}"]
        if self.directory:
            flags.append(f"--config-dir={self.directory}")
        return [*flags, *self._supplied(), *self.overrides, *self.flags]

    def compose(self, overrides: Sequence[str] | None = None) -> Composed:
        """One run's config, with `overrides` in place of the command's. No Hydra need run."""
        words = [*self._supplied(), *(self.overrides if overrides is None else overrides)]
        if any(
            override.is_sweep_override()
            for override in replace(self, overrides=tuple(words)).parsed
        ):
            raise UserError(
                "a value with commas is a sweep. To sweep add -m; for a list write [a,b]."
            )
        hydra.version.setbase("1.3")
        setup_globals()
        with our_source(), plain_errors(words):
            search_path = create_config_search_path(str(self.path))
            if self.directory:
                search_path.prepend(
                    "command-line", f"file://{self.directory}", SearchPathQuery("schema")
                )
            loader = ConfigLoaderImpl(search_path)
            try:
                config = loader.load_configuration(
                    self.name, ["hydra.job.name=wgan", *words], RunMode.RUN
                )
            except ValueError as error:  # as for a group that is given a number
                raise UserError(f"{str(error).rstrip('.')}. --help lists the groups.") from None
            defaults = loader.compute_defaults_list(self.name, words, RunMode.RUN).defaults
            ours = [d for d in defaults if not str(d.config_path).startswith("hydra/")]
            _, repository = loader._parse_overrides_and_create_caching_repo(self.name, words)
            files = tuple(_file(repository, str(d.config_path), d.package or "") for d in ours)
            given = cast(list[str], OmegaConf.to_container(config.hydra.overrides.task))
            job = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
            return Composed(as_dict(job, resolve=False), tuple(given), files, config.hydra)

    def resolved(self, overrides: Sequence[str] | None = None) -> Composed:
        """Outside a Hydra job, whose own config Hydra resolves."""
        composed = self.compose(overrides)
        with plain_errors():
            return replace(composed, values=as_dict(OmegaConf.create(composed.values)))

    def _supplied(self) -> list[str]:
        """A config from elsewhere lacks conf/'s `hydra` part. Without that, Hydra would write to
        the run folder before anyone has checked whose it is."""
        if self.path == CONF and self.name == "config":
            return []
        theirs = FileConfigSource("main", f"file://{self.path}").load_config(self.name).config
        given = flatten(as_dict(theirs, resolve=False)) if isinstance(theirs, DictConfig) else {}
        ours = flatten(yaml.safe_load((CONF / "config.yaml").read_bytes()))
        keys = [key for key in ("hydra.run.dir", "hydra.sweep.dir") if key not in given]
        keys += ["hydra.callbacks.wgan._target_", "hydra.hydra_logging.handlers.console.class"]
        return [
            "hydra.output_subdir=null",
            "hydra/job_logging=none",
            *(f"++{k}='{ours[k]}'" for k in keys),
        ]


def as_dict(config: DictConfig, resolve: bool = True) -> dict[str, Any]:
    values = OmegaConf.to_container(config, resolve=resolve, throw_on_missing=resolve)
    return cast(dict[str, Any], values)


def is_named(hydra_values: dict[str, Any]) -> bool:
    """The default run folder has the microsecond in it, so that no other run or rank has it too."""
    return "%f" not in str(hydra_values["run"]["dir"])


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quoted(word: str) -> str:
    """A path stays text, also with accents or brackets, and if it looks like a number."""
    key, _, value = word.partition("=")
    if key_of(word) not in PATH_KEYS or key.startswith("~"):
        return word

    def in_quotes(text: str) -> str:
        return "'{}'".format(text.replace("'", "\\'"))

    def read(text: str) -> Any:
        return OverridesParser.create().parse_overrides([f"key={text}"])[0]

    with suppress(HydraException):
        parsed = read(value)
        parts = value.split(",") if parsed.is_sweep_override() else [value]
        if parsed.is_sweep_override() and ("(" in value or "'" in value or '"' in value):
            return word
        kept = [p if isinstance(read(p).value(), str | None) else in_quotes(p) for p in parts]
        return f"{key}={','.join(kept)}"
    return f"{key}={in_quotes(value)}"


@contextmanager
def plain_errors(overrides: Sequence[str] = ()) -> Iterator[None]:
    """Hydra's errors, in this application's words."""
    try:
        yield
    except OverrideParseException as error:
        raise UserError(
            f"cannot read '{error.override}'. Write KEY=VALUE, such as train.lr=1e-3."
        ) from None
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if extra := PLUGINS.get(f"{group}/{name}"):
            problem = f'this sweep needs a plugin: pip install ".[{extra}]" in the clone'
        elif error.options:
            problem = f"{group} must be {' or '.join(error.options)}, not {name!r}"
        else:
            problem = f"there is no config named {error.missing_cfg_file!r}"
        raise UserError(f"{problem}.") from None
    except (HydraException, OmegaConfBaseException) as error:
        cause = error.__cause__
        if isinstance(cause, ConfigAttributeError | ConfigKeyError) and cause.full_key:
            # It names the first part that is missing, which may be a whole section.
            typed = (key for key in map(key_of, overrides) if key.startswith(f"{cause.full_key}."))
            raise unknown_key(next(typed, cause.full_key)) from None
        raise UserError(" ".join(f"{error} {f'({cause})' if cause else ''}".split())) from None


def _folder(text: str | None) -> Path | None:
    if text is not None and not Path(text).expanduser().is_dir():
        raise UserError(
            f"{text} is not a folder. --config-path takes the one that holds config.yaml, such as "
            "outputs/RUN/.hydra, and --config-dir one that holds groups."
        )
    return None if text is None else Path(text).expanduser().absolute()


def _file(repository: IConfigRepository, name: str, package: str) -> File:
    found = repository.load_config(name)
    assert found is not None
    path, (group, _, choice) = (
        Path(found.path.removeprefix("file://"), f"{name}.yaml"),
        name.rpartition("/"),
    )
    shipped = path.is_relative_to(CONF) and choice in SHIPPED.get(group, ())
    values = as_dict(cast(DictConfig, found.config), resolve=False)
    every = flatten(values, f"{package}." if package else "")
    keys = tuple(key for key in every if not key.startswith("hydra."))
    groups = tuple(
        str(getattr(default, "group", "")).lstrip("/") for default in found.defaults_list or ()
    )
    return File(name, "run" if is_saved(path) else "shipped" if shipped else "user", keys, groups)
