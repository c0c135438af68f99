"""Validates plain dicts into a `Config`, with errors that name the key and its allowed values."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any, cast, get_args

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from wgan import UserError
from wgan.config.schema import PUBLISHED_SETS, Config, LossConfig, Section
from wgan.config.source import loss_files

RECIPE_GROUPS = ("experiment", "sweep")  # their files set other groups' keys
GROUPS = (*RECIPE_GROUPS, "data", "loss", "model", "parallel")
SHIPPED_LOSSES = "wgan.losses."  # checking this prefix needs no torch, unlike `classes.is_shipped`
# Configs saved by wgan 0.2 and earlier have only the name of a shipped loss.
OLDER_LOSSES = {
    "gp": "wgan.losses.GradientPenalty",
    "lp": "wgan.losses.LipschitzPenalty",
    "r1": "wgan.losses.R1",
    "r3gan": "wgan.losses.R3GAN",
    "clip": "wgan.losses.WeightClipping",
}


def parse(values: Mapping[str, Any]) -> Config:
    try:
        config = Config.model_validate(values)
    except ValidationError as error:
        # A misspelt key is the likely cause of a missing one.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise _reworded(first["type"], first["loc"], values) from None
    _check_together(config)
    return config.replace(loss=_with_class(config.loss))


def to_dict(section: Section) -> dict[str, Any]:
    """Convert to dicts, lists and scalars, as YAML files and checkpoints hold them."""
    return section.model_dump(mode="json", warnings=False)


def keys(section: type[Section] = Config, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield each dotted key of the schema, with its field."""
    for name, field in section.model_fields.items():
        if field.description is None:
            yield from keys(cast(Any, field.annotation), f"{prefix}{name}.")
        else:
            yield prefix + (field.alias or name), field


def allowed(field: FieldInfo) -> str:
    return field.title or " or ".join(get_args(field.annotation))


def missing_header(group: str) -> UserError:
    """The error for a file without a package header, whose keys Hydra nests under `group`."""
    return UserError(f"the first line of the {group}'s file must be: # @package _global_")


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
    if section == "loss":
        allowed += f" For a keyword of the loss's class, write +{key}=VALUE."
    return UserError(f"{key} is not a config key.{hint}{allowed} --help explains them all.")


def _reworded(kind: str, place: tuple[int | str, ...], values: Any) -> UserError:
    """Reword a pydantic error. Its `place` may continue past the key, into a list or a union."""
    fields, key = dict(keys()), ""
    for name in place:
        key = f"{key}.{name}".lstrip(".")
        if name not in values:
            return UserError(
                f"{key} is missing from the config. "
                "Without --config-path, wgan train --cfg job prints a whole one."
            )
        values = values[name]
        if key in fields:
            is_gpu = key == "device" and str(values).startswith("cuda:")
            hint = f" For that GPU, write parallel.devices=[{values[5:]}]." if is_gpu else ""
            return UserError(f"{key} must be {allowed(fields[key])}, not {values!r}.{hint}")
    if key in RECIPE_GROUPS and isinstance(values, Mapping):
        return missing_header(key)
    # Without a `model` group, Hydra takes model=NAME for a plain value.
    if kind != "model_type" or key == "model":
        return unknown_key(key)
    advice = f"Write {key}.name={values}" if f"{key}.name" in fields else "--help lists them"
    return UserError(f"{key} is a group of keys, not {values!r}. {advice}.")


def _with_class(loss: LossConfig) -> LossConfig:
    """Give a loss of an older config its class, and a user's loss its class as its name."""
    if not loss.target:
        if loss.name not in OLDER_LOSSES:
            raise UserError(f"loss.name must be {' or '.join(loss_files())}, not {loss.name!r}.")
        return loss.replace(target=OLDER_LOSSES[loss.name])
    if not loss.target.startswith(SHIPPED_LOSSES):
        return loss.replace(name=loss.target)
    if OLDER_LOSSES.get(loss.name, loss.target) != loss.target:
        raise UserError(
            f"loss.name is {loss.name}, but loss._target_ is {loss.target}, which is another loss. "
            "Set loss._target_ to null to go by the name, or change the name."
        )
    return loss


def _check_together(config: Config) -> None:
    """Refuse values that are valid alone, but not in combination."""
    data, parallel = config.data, config.parallel
    if data.model_extra and not data.target:
        raise unknown_key(f"data.{next(iter(data.model_extra))}")
    if data.name in ("folder", "array") and data.root is None:
        raise UserError(f"data={data.name} needs data.root=PATH, where your images are.")
    if (data.name == "dataset") != (data.target is not None):
        raise UserError("data=dataset and data._target_=MODULE.NAME go together. Give both.")
    if data.name in ("mnist", "fashion_mnist") and (data.size, data.channels or 1) != (28, 1):
        raise UserError(
            f"data.size and data.channels are for data=folder and the like; {data.name} has 28 "
            "and 1."
        )
    if data.test_root and data.name in PUBLISHED_SETS:
        raise UserError(f"{data.name} has test images of its own. Leave data.test_root out.")
    if config.compile is True and parallel.name == "dp":
        raise UserError("compile=true works with parallel=single or ddp, not dp.")
    if config.compile is True and parallel.exact:
        raise UserError(
            "compile=true cannot keep the promise of parallel.exact=true, because the compiler "
            "chooses the order of sums for each machine. Turn one of them off."
        )
