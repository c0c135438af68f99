"""How Hydra reads a config file here: as people save it, and a run's own as plain values."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins import file_config_source
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from wgan.errors import UserError

_PACKAGE = Path(__file__).parent.parent
# Inside the package when installed from a wheel, and beside it in a clone.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
SAVED = ".hydra"  # the folder of a run's config
PATH_KEYS = ("data.root", "resume", "init", "log.feature_model", "hydra.run.dir", "hydra.sweep.dir")


class FileConfigSource(file_config_source.FileConfigSource):
    """It has the stock class's name, or Hydra would refuse it that class's scheme."""

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        try:
            text = path.read_text("utf-8-sig")
            if "\0" in text:
                raise UnicodeError
            config: Any = OmegaConf.create(text)
        except UnicodeError:
            raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except (yaml.YAMLError, AssertionError) as error:
            raise UserError(" ".join(f"{path} is not valid YAML: {error}".split())) from None
        header = self._get_header_dict(text)
        values = _with_paths_as_text(
            OmegaConf.to_container(config), yaml.load(text, yaml.BaseLoader)
        )
        if is_saved(path) and isinstance(values, dict):
            # It may be anybody's. These keys, and interpolations, would make Hydra run things.
            values = _literal({k: v for k, v in values.items() if k not in ("hydra", "defaults")})
            values |= {"trust": False, "resume": None}
            header = {"package": "_global_"}
        return ConfigResult(self.provider, f"file://{self.path}", OmegaConf.create(values), header)


@contextmanager
def our_source() -> Iterator[None]:
    Plugins.instance()  # which registers the stock one
    types = SourcesRegistry.instance().types
    stock, types["file"] = types["file"], FileConfigSource
    try:
        yield
    finally:
        types["file"] = stock


def is_saved(path: Path) -> bool:
    return SAVED in (Path(os.path.abspath(path)).parent.name, path.resolve().parent.name)  # noqa: PTH100


def _with_paths_as_text(values: Any, raw: Any, name: str = "") -> Any:
    """YAML reads a folder called 2024_01 as 202401."""
    if isinstance(values, dict) and isinstance(raw, dict):
        return {key: _with_paths_as_text(v, raw.get(key), key) for key, v in values.items()}
    is_path = name in (key.rpartition(".")[2] for key in PATH_KEYS)
    return raw if is_path and type(values) in (int, float) and isinstance(raw, str) else values


def _literal(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    # Backslashes before it are doubled, or they would undo the one that is added.
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
