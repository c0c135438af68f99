"""The edge to Hydra: where the configs are, and command-line overrides with clear errors."""

import argparse
import os
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import env_override
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from wgan.config import flatten
from wgan.config.validate import allowed, keys, unknown_key
from wgan.errors import UserError

_PACKAGE = Path(__file__).parent.parent
# Inside the package when installed from a wheel, and beside it in a clone.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
PATH_KEYS = ("data.root", "resume", "log.feature_model", "hydra.run.dir", "hydra.sweep.dir")


def compose(overrides: list[str]) -> dict[str, Any]:
    """The config of `train` with these overrides, outside a Hydra application."""
    with plain_errors(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return as_dict(hydra.compose("config", [quoted(override) for override in overrides]))


def as_dict(config: DictConfig) -> dict[str, Any]:
    values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return cast(dict[str, Any], values)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def chosen_keys(values: dict[str, Any], overrides: tuple[str, ...]) -> frozenset[str]:
    """The keys that the user set, by name or through a group. Hydra must be running."""
    if values.get("resume") is None:
        return frozenset()  # only a resume asks, and composing takes a moment
    defaults, named = flatten(as_dict(hydra.compose("config"))), set(map(key_of, overrides))
    groups = {"parallel", "loss", "data"}
    prefixes = tuple(f"{name}.name." if name in groups else f"{name}." for name in named)
    return frozenset(
        key
        for key, value in flatten(values).items()
        if f"{key}.".startswith(prefixes) or key not in defaults or value != defaults[key]
    )


def quoted(argument: str) -> str:
    """A path with accents, brackets and the like, in the quotes that Hydra's grammar wants."""
    key, _, value = argument.partition("=")
    if key in PATH_KEYS:
        try:
            OverridesParser.create().parse_overrides([argument])
        except HydraException:
            return "{}='{}'".format(key, value.replace("'", "\\'"))
    return argument


def for_hydra(arguments: list[str]) -> list[str]:
    """The command line. A config from elsewhere, such as a run's own, lacks conf/'s `hydra` part,
    without which Hydra would write to the run folder before anyone has checked whose it is."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-path", type=Path)
    # Given -cp as an option, argparse would take Hydra's -c for its abbreviation.
    words = [re.sub(r"^-cp(?==|$)", "--config-path", quoted(argument)) for argument in arguments]
    flags, words = parser.parse_known_args(words)
    words.sort(key=lambda word: word not in ("-m", "--multirun"))  # Hydra takes none in between
    if flags.config_path is None:
        return words
    source = flags.config_path.expanduser().resolve()
    if not source.is_dir():
        raise UserError(
            f"{flags.config_path} is not a folder. --config-path takes the one that holds "
            "config.yaml, such as outputs/RUN/.hydra."
        )
    # Overrides must stand together, and the user's come later, so they win.
    at = next((i for i, word in enumerate(words) if re.match(r"[^-].*=", word)), len(words))
    words[at:at] = supplied()
    return [f"--config-path={source}", *words]


def supplied() -> list[str]:
    """conf/'s `hydra` part, as overrides."""
    ours = yaml.safe_load((CONF / "config.yaml").read_bytes())["hydra"]
    folders = [f"hydra.{kind}.dir='{ours[kind]['dir']}'" for kind in ("run", "sweep")]
    checks = f"++hydra.callbacks.wgan._target_={ours['callbacks']['wgan']['_target_']}"
    return ["hydra.output_subdir=null", "hydra/job_logging=none", checks, *folders]


@contextmanager
def plain_errors() -> Iterator[None]:
    """Have Hydra raise its errors instead of printing them, and word them for this application."""
    try:
        with env_override({"HYDRA_FULL_ERROR": "1"}):
            yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise _reworded(error) from None


def _reworded(error: Exception) -> UserError:
    text = str(error).split("Config search path")[0].split("See https://")[0].strip()
    if match := re.match(r"Could not override '([\w.]+)'\.\s+To append", text):
        return unknown_key(match[1])
    if isinstance(error, OverrideParseException):
        return UserError(f"cannot read '{error.override}'. Write KEY=VALUE, such as train.lr=1e-3.")
    if isinstance(error, MissingConfigException):
        if text.startswith("Cannot find primary config"):
            return UserError(
                f"there is no config named {error.missing_cfg_file!r}. --config-path takes its "
                "folder, such as outputs/RUN/.hydra, and --config-name its name without .yaml."
            )
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if plugin := re.fullmatch(
            r"hydra/(?:launcher/(joblib)|sweeper/(optuna))", f"{group}/{name}"
        ):
            extra = plugin[1] or plugin[2]
            return UserError(f'this sweep needs a plugin: pip install ".[{extra}]" in the clone.')
        if error.options:
            return UserError(f"{group} must be {' or '.join(error.options)}, not {name!r}.")
    if "does not support sweep type" in text:
        return UserError("a grid takes lists such as 1,2. For an interval, add sweep=optuna.")
    if "Ambiguous value" in text:
        return UserError(f"{text.splitlines()[0]}. To sweep add -m; for a list write [a,b].")
    cause = f" ({error.__cause__})" if error.__cause__ else ""
    return UserError(" ".join(f"{text}{cause}".split()))


def help_text(usage: str) -> str:
    lines = [usage, "", "Groups:"]
    for group in sorted(path for path in CONF.iterdir() if path.is_dir()):
        lines.append(f"  {group.name}={'|'.join(sorted(p.stem for p in group.glob('*.yaml')))}")
    lines += ["", "Keys, with their defaults:"]
    defaults = OmegaConf.create(compose([]))
    for key, field in keys():
        value = OmegaConf.select(defaults, key)
        plain = OmegaConf.to_container(value) if OmegaConf.is_config(value) else value
        shown = yaml.safe_dump([plain], default_flow_style=True, width=200).strip()[1:-1]
        about = f"{field.description}. [{allowed(field)}]"
        lines += [
            f"  {key}={shown}",
            *textwrap.wrap(about, 96, initial_indent=" " * 6, subsequent_indent=" " * 6),
        ]
    lines += ["  hydra.run.dir=outputs/TIME", "      the run folder"]
    return os.linesep.join(lines)
