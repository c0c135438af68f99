"""Plain dicts to a checked `Config`, and back."""

import difflib
import json
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, Field, asdict, fields, is_dataclass
from typing import Any

from wgan.config.schema import Config
from wgan.errors import UserError

RECIPE_GROUPS = ("experiment", "sweep")  # their files set other groups' keys
GROUPS = (*RECIPE_GROUPS, "data", "loss", "model", "parallel")


def parse(values: Mapping[str, Any]) -> Config:
    config: Config = _parse(Config, values, "")
    _check_together(config)
    return config


def to_dict(config: Config) -> dict[str, Any]:
    """Only dicts, lists and scalars, as YAML and checkpoints hold them."""
    return json.loads(json.dumps(asdict(config)))


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dicts as one dict with dotted keys."""
    flat = {}
    for name, value in values.items():
        if isinstance(value, Mapping) and value:
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def keys(section: Any = Config, prefix: str = "") -> Iterator[tuple[str, Field[Any]]]:
    """Each dotted key of the schema, with its field."""
    for field in fields(section):
        if is_dataclass(field.type):
            yield from keys(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


def filled_in(values: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that `parse` supplies since these values lack them, as older configs do."""
    given = flatten(values)
    return {
        key: field.metadata["if_absent"]
        for key, field in keys()
        if key not in given and field.metadata["if_absent"] is not MISSING
    }


def unknown_key(key: str) -> UserError:
    known = [name for name, _ in keys()]
    if key in known:
        return UserError(f"{key} is not in this config file. Write +{key}=VALUE.")
    if key.startswith(("model.generator.", "model.critic.")):
        return UserError(f"{key} is not in the config. To add a keyword, write +{key}=VALUE.")
    if key.startswith("hydra."):
        return UserError(
            f"{key} is not in Hydra's config, which --cfg hydra prints. "
            f"To add it, write +{key}=VALUE."
        )
    if key == "n_trials":
        return UserError(
            f"{key} is not a config key. With sweep=optuna, write hydra.sweeper.{key}=VALUE."
        )
    if key == "sweep":  # its keys are Hydra's own, which --cfg job leaves out
        return UserError(
            "this config file has no group sweep to choose from. "
            "Replace sweep=NAME with -m for a grid, or leave out --config-path."
        )
    if key in GROUPS:
        return UserError(
            f"this config file has no group {key} to choose from. Without --config-path, "
            f"wgan train --cfg job {key}=NAME prints a whole config with your choice."
        )
    section = key.rpartition(".")[0]
    siblings = [name for name in known if name.rpartition(".")[0] == section]
    close = difflib.get_close_matches(key, known, n=1) or [
        k for k in known if k.endswith(f".{key}")
    ]
    hint = f" Did you mean {close[0]}?" if close else ""
    allowed = f" Allowed here: {', '.join(siblings)}." if siblings else ""
    return UserError(f"{key} is not a config key.{hint}{allowed} --help explains them all.")


def _parse(section: Any, values: Any, prefix: str) -> Any:
    names = [field.name for field in fields(section)]
    if not isinstance(values, Mapping):
        if prefix == "model.":  # Hydra takes model=NAME for a value where there is no such group
            raise unknown_key("model")
        way_out = f"Write {prefix}name={values}" if "name" in names else "--help lists them"
        raise UserError(f"{prefix[:-1]} is a group of keys, not {values!r}. {way_out}.")
    for name, value in values.items():
        # Where Hydra puts a file's keys unless it is told otherwise.
        if f"{prefix}{name}" in RECIPE_GROUPS and isinstance(value, Mapping):
            raise UserError(f"the first line of the {name}'s file must be: # @package _global_")
        if name not in names:
            raise unknown_key(f"{prefix}{name}")
    parsed = {}
    for field in fields(section):
        key = prefix + field.name
        value = values.get(field.name, field.metadata.get("if_absent", MISSING))
        if value is MISSING:
            raise UserError(
                f"{key} is missing from the config. "
                "Without --config-path, wgan train --cfg job prints a whole one."
            )
        if is_dataclass(field.type):
            parsed[field.name] = _parse(field.type, value, f"{key}.")
        elif (rule := field.metadata["rule"]).accepts(value):
            parsed[field.name] = rule.convert(value)
        else:
            raise UserError(f"{key} must be {rule.allowed}, not {value!r}.")
    return section(**parsed)


def _check_together(config: Config) -> None:
    """Values that are fine alone, but not with each other."""
    loss, data, parallel = config.loss, config.data, config.parallel
    if loss.name == "clip" and loss.clip is None:
        raise UserError("loss.clip must be a number above 0 with loss=clip, not null.")
    if loss.name == "gp" and loss.clip is not None:
        raise UserError("loss.clip belongs to loss=clip. Choose that, or leave it out.")
    if data.name == "folder" and data.root is None:
        raise UserError("data=folder needs data.root=PATH, the folder of your images.")
    if data.name != "folder" and (data.size, data.channels) != (28, 1):
        raise UserError(
            f"data.size and data.channels are for data=folder; {data.name} has 28 and 1."
        )
    if config.compile and parallel.name == "dp":
        raise UserError("compile=true works with parallel=single or ddp, not dp.")
    if config.compile and parallel.exact:
        raise UserError(
            "compile=true cannot keep the promise of parallel.exact=true, because the compiler "
            "chooses the order of sums for each machine. Turn one of them off."
        )
