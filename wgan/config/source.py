"""Reads config files for Hydra: the user's as editors save them, and a run's as plain values."""

import copy
import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import yaml
from hydra._internal.core_plugins import file_config_source
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, ListConfig, OmegaConf

from wgan import UserError
from wgan.config.values import flatten

_PACKAGE = Path(__file__).parent.parent
# conf/ is inside the package in a wheel, and beside it in a clone.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
MAX_DEPTH = 20  # of lists and dicts in a config
SAVED = ".hydra"  # the folder of a run's config
PATH_KEYS = (
    "data.root",
    "data.test_root",
    "resume",
    "init",
    "log.feature_model",
    "hydra.run.dir",
    "hydra.sweep.dir",
)
PATH_NAMES = {key.rpartition(".")[2] for key in PATH_KEYS}  # as written in a group's file


class FileConfigSource(file_config_source.FileConfigSource):
    """Replaces Hydra's reader of config files. Hydra requires the stock class's name."""

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        try:
            text = path.read_text("utf-8-sig")
            if "\0" in text:
                raise UnicodeError
            config: Any = copy.deepcopy(_parse(text, path))
        except UnicodeError:
            raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except (yaml.YAMLError, AssertionError, RecursionError) as error:
            raise UserError(" ".join(f"{path} is not valid YAML: {error}".split())) from None
        header, values = self._get_header_dict(text), OmegaConf.to_container(config)
        if isinstance(values, dict):
            for key, value in flatten(cast(dict[str, Any], values)).items():
                if type(value) in (int, float) and key.rpartition(".")[2] in PATH_NAMES:
                    # YAML reads a folder called 2024_01 as 202401.
                    as_written = flatten(yaml.load(text, yaml.BaseLoader))[key]
                    OmegaConf.update(config, key, as_written)
            if is_saved(path):
                config, header = _as_plain_values(config), {"package": "_global_"}
        return ConfigResult(self.provider, f"file://{self.path}", config, header)


@lru_cache
def _parse(text: str, path: Path) -> DictConfig | ListConfig:
    """This is cached, because a sweep composes the same files several times for each trial."""
    require_shallow(text, path)
    return OmegaConf.create(text)


def require_shallow(text: str | bytes, path: Path) -> None:
    """Refuse YAML that would overflow the stack of OmegaConf, whose operations are recursive."""
    depth = 0
    for event in yaml.parse(text):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise UserError(f"{path} is nested more than {MAX_DEPTH} levels deep. Flatten it.")


def is_saved(path: Path) -> bool:
    return SAVED in (Path(os.path.abspath(path)).parent.name, path.resolve().parent.name)  # noqa: PTH100


def _as_plain_values(config: DictConfig) -> DictConfig:
    """Strip a saved config of everything that makes Hydra run code, since it may be anybody's."""
    values = cast(dict[str, Any], OmegaConf.to_container(config))
    kept = {key: value for key, value in values.items() if key not in ("hydra", "defaults")}
    return OmegaConf.create(_literal(kept) | {"trust": False, "resume": None})


def _literal(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    # Escape each interpolation. Backslashes before it are doubled, or they would undo the escape.
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def as_dict(config: DictConfig, resolve: bool = True) -> dict[str, Any]:
    values = OmegaConf.to_container(config, resolve=resolve, throw_on_missing=resolve)
    return cast(dict[str, Any], values)


def shipped_defaults() -> dict[str, Any]:
    """Return the values of conf/config.yaml by dotted key."""
    return flatten(read_values(CONF, "config"))


def loss_files() -> dict[str, dict[str, Any]]:
    return group_files("loss")


def group_files(group: str) -> dict[str, dict[str, Any]]:
    """Return each file of a group in conf/ by name, with its values by dotted key."""
    found = {}
    for path in sorted(CONF.glob(f"{group}/*.yaml")):
        file = FileConfigSource("main", f"file://{CONF}").load_config(f"{group}/{path.stem}")
        prefix = "" if file.header.get("package") == "_global_" else f"{group}."
        found[path.stem] = flatten(as_dict(cast(DictConfig, file.config), resolve=False), prefix)
    return found


def read_values(folder: Path, name: str) -> dict[str, Any]:
    """Return the content of one config file, without composing it."""
    config = FileConfigSource("main", f"file://{folder}").load_config(name).config
    return as_dict(config, resolve=False) if isinstance(config, DictConfig) else {}
