"""The config of a resumed run: the saved one, with what the user asks for now on top."""

import copy
import json
from collections.abc import Mapping
from dataclasses import MISSING
from pathlib import Path
from typing import Any

from wgan.config.schema import Config
from wgan.config.validate import filled_in, flatten, parse, to_dict
from wgan.errors import UserError

# These describe one start on one machine, so the saved values mean nothing now.
NOT_INHERITED = ("parallel.name", "parallel.devices", "threads", "device", "resume", "trust")
# With another value of these, the saved weights would belong to another experiment.
FIXED = (
    "seed",
    "model.",
    "loss.name",
    "train.optimizer",
    "data.name",
    "data.size",
    "data.channels",
)
# With another value of these, the run would go on, but learn something else.
RECIPE = ("train.", "loss.", "precision")
# These choose the images. A run that goes on may change them: it checks the images themselves.
IMAGES = ("data.root", "data.skip_corrupt")


def resumed_config(
    saved: Mapping[str, Any],
    asked: Mapping[str, Any],
    chosen: frozenset[str],
    way_out: str = "Leave it out, or start a new run.",
) -> tuple[Config, dict[str, str]]:
    """The config, and a line for each changed key. The user set the `chosen` keys of `asked`."""
    before, values = flatten(saved), copy.deepcopy(dict(saved))
    on_top = {k: v for k, v in flatten(asked).items() if k in chosen or k in NOT_INHERITED}
    for key in (key for prefix in FIXED for key in on_top if key.startswith(prefix)):
        if key not in before or on_top[key] != before[key]:
            raise UserError(
                f"{key} is {before.get(key, 'not set')} in the saved run, and {on_top[key]} would "
                f"make it another experiment. {way_out}"
            )
    for key, value in on_top.items():
        *sections, name = key.split(".")
        node = values
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    config = parse(values)
    changes = {
        key: f"{key} changes from {before[key]} to {value}"
        for key, value in flatten(to_dict(config)).items()
        if key not in NOT_INHERITED and value != before[key]
    }
    return config, changes


def kept_values(config: Config, asked: Mapping[str, Any]) -> list[str]:
    """A line for each setting in which this resumed run differs from a new run of `asked`."""
    kept, new = flatten(to_dict(config)), flatten(asked) | filled_in(asked)
    for values in kept, new:
        values["data.root"] = absolute(values.get("data.root"))
    return [
        f"{key} is {_as_typed(kept, key)} and not {_as_typed(new, key)}"
        for key in kept | new
        if key.startswith((*FIXED, *RECIPE, *IMAGES))
        and kept.get(key, MISSING) != new.get(key, MISSING)
    ]


def _as_typed(values: Mapping[str, Any], key: str) -> str:
    value = values.get(key, "(absent)")
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def absolute(root: object) -> str | None:
    """`data.root` as a run saves it, so that a resume finds it from any working folder."""
    return None if root is None else str(Path(str(root)).expanduser().resolve())
