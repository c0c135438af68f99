"""Config values as nested dicts, dotted keys and the words of a command line."""

import copy
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

ABSENT = "(absent)"
PATH_KEYS = (
    *("data.root", "data.test_root", "log.feature_model"),
    *("init", "init_generator", "init_critic"),
)


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Convert nested dicts to one dict with dotted keys."""
    flat = {}
    for name, value in values.items():
        if isinstance(value, Mapping) and value:
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def with_values(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of nested dicts with other values at these dotted keys.

    `ABSENT` removes a key.
    """
    result = copy.deepcopy(dict(values))
    for key, value in changes.items():
        *sections, name = key.split(".")
        node = functools.reduce(
            lambda node, section: node.setdefault(section, {}), sections, result
        )
        node.pop(name, None) if value == ABSENT else node.update({name: value})
    return result


def as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def with_absolute_paths(values: Mapping[str, Any]) -> dict[str, Any]:
    """Make a config's paths absolute, so that a resume finds them from any working folder."""
    flat, found = flatten(values), {}
    for key in PATH_KEYS:
        if isinstance(flat.get(key), str) and flat[key]:
            path = Path(flat[key]).expanduser()
            if key != "log.feature_model" or path.is_dir():  # otherwise it is a Hub name
                found[key] = str(path.resolve())
    return with_values(values, found)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")
