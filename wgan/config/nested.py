"""Keywords that have a `_target_` of their own, which Hydra builds for the class that takes them.

They are built if their class's node has `_recursive_: true`. A new run adds that key, so a saved
config without it is from a release that passed the dict.
"""

from collections.abc import Mapping
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from wgan import UserError
from wgan.system import user_code

RECURSIVE = "_recursive_"


def targets_in(value: Any, key: str = "") -> dict[str, str]:
    """Return every `_target_` in nested dicts and lists, each under a dotted key of its own."""
    found: dict[str, str] = {}
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            found |= targets_in(item, f"{key}.{index}")
    elif isinstance(value, Mapping):
        for name, item in value.items():
            # An unusual name is bracketed, so that "a.b" or True cannot pass for another key.
            part = name if isinstance(name, str) and name.isidentifier() else f"[{name!r}]"
            below = f"{key}.{part}" if key else part
            if name == "_target_" and item is not None:
                found[below] = str(item)
            found |= targets_in(item, below)
    return found


def built(key: str, value: Any) -> Any:
    """Return a keyword's value, with an object in place of each dict that has a `_target_`."""
    if isinstance(value, list):
        return [built(f"{key}.{index}", item) for index, item in enumerate(value)]
    if not isinstance(value, Mapping):
        return value
    if "_target_" not in value:
        return {name: built(f"{key}.{name}", item) for name, item in value.items()}
    if "${" in str(value):  # Hydra would resolve it, to a class that has had no consent
        raise UserError(f"{key}: a keyword with a _target_ cannot hold the text ${{. Remove it.")
    try:
        return instantiate({"_convert_": "all", **value})
    except InstantiationException as error:
        cause = error.__cause__ or error
        if cause.__cause__ and user_code.lines_of(cause.__cause__):  # an import has failed
            cause = cause.__cause__
        raise UserError(
            f"{key}: {value['_target_']} cannot be built:\n{user_code.describe(cause)}"
        ) from None
