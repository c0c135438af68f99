"""The words after `wgan train`: overrides, Hydra's flags, and where the config files are."""

import argparse
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from wgan import UserError
from wgan.config.hydra_errors import plain_errors
from wgan.config.source import (
    CONF,
    MAX_DEPTH,
    PATH_KEYS,
    read_values,
    shipped_defaults,
)
from wgan.config.values import flatten, key_of


@dataclass(frozen=True)
class Command:
    overrides: tuple[str, ...]
    flags: tuple[str, ...] = ()  # Hydra's other flags, such as -m
    path: Path = CONF
    name: str = "config"
    directory: Path | None = None  # a folder with more groups
    program: tuple[str, ...] = ("wgan", "train")  # the words before the overrides

    @classmethod
    def of(cls, words: Sequence[str], program: tuple[str, ...] = ("wgan", "train")) -> Self:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        for flag in "path", "name", "dir":
            parser.add_argument(f"--config-{flag}")
        parser.add_argument("--local-rank", "--local_rank")  # the launcher's environment has it too
        # If -cp were declared, argparse would take Hydra's -c for an abbreviation of it.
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
        return cls(tuple(map(quoted, overrides)), flags, path or CONF, name, directory, program)

    @property
    def parsed(self) -> list[Override]:
        return parse_overrides(self.overrides)

    def hydra_arguments(self) -> list[str]:
        """Return the command line for Hydra's application."""
        flags = [f"--config-path={self.path}", f"--config-name={self.name}"]
        if self.directory:
            flags.append(f"--config-dir={self.directory}")
        return [*flags, *self.hydra_overrides(), *self.overrides, *self.flags]

    def hydra_overrides(self) -> list[str]:
        """Return the `hydra` part of conf/config.yaml as overrides, for a config from elsewhere.

        Without it, Hydra would write to the run folder before wgan has checked whose it is.
        """
        if self.path == CONF and self.name == "config":
            return []
        given, ours = flatten(read_values(self.path, self.name)), shipped_defaults()
        keys = [key for key in ("hydra.run.dir", "hydra.sweep.dir") if key not in given]
        keys += ["hydra.callbacks.wgan._target_", "hydra.hydra_logging.handlers.console.class"]
        return [
            "hydra.output_subdir=null",
            "hydra/job_logging=none",
            *(f"++{k}='{ours[k]}'" for k in keys),
        ]


def parse_overrides(words: Sequence[str]) -> list[Override]:
    for word in words:
        depths = accumulate((char in "[{") - (char in "]}") for char in word)
        if max(depths, default=0) > MAX_DEPTH:
            raise UserError(
                f"{key_of(word)} is nested more than {MAX_DEPTH} levels deep. Flatten it."
            )
    with plain_errors():
        return OverridesParser.create().parse_overrides(list(words))


def quoted(word: str) -> str:
    """Quote a path in an override, so that Hydra reads it as text, and never as a number."""
    key, _, value = word.partition("=")
    if key_of(word) not in PATH_KEYS or key.startswith("~"):
        return word

    def in_quotes(text: str) -> str:
        return "'{}'".format(text.replace("'", "\\'"))

    def read(text: str) -> Any:
        return OverridesParser.create().parse_overrides([f"key={text}"])[0]

    with suppress(HydraException, RecursionError):
        parsed = read(value)
        parts = value.split(",") if parsed.is_sweep_override() else [value]
        if parsed.is_sweep_override() and ("(" in value or "'" in value or '"' in value):
            return word
        kept = [p if isinstance(read(p).value(), str | None) else in_quotes(p) for p in parts]
        return f"{key}={','.join(kept)}"
    return f"{key}={in_quotes(value)}"


def _folder(text: str | None) -> Path | None:
    if text is not None and not Path(text).expanduser().is_dir():
        raise UserError(
            f"{text} is not a folder. --config-path takes the one that holds config.yaml, such as "
            "outputs/RUN/.hydra, and --config-dir one that holds groups."
        )
    return None if text is None else Path(text).expanduser().absolute()
