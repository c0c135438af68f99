"""One sweep has one base config and one data set, whatever changes between its trials."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from wgan import UserError, files
from wgan.checkpoint import data_info
from wgan.config import Config, flatten, parse, to_dict
from wgan.config.compose import key_of
from wgan.config.validate import ABSENT
from wgan.data import DataInfo, Dataset
from wgan.run.folder import RunFolder, read_checkpoint
from wgan.run.resume import FIXED, Request, as_typed, is_recipe, with_absolute_paths

NEW_SWEEP = "Give the values that the sweep began with, or another hydra.sweep.dir."


def earlier_trial(request: Request) -> RunFolder | None:
    trials = (RunFolder(path) for path in request.folder.parent.iterdir() if path.name.isdigit())
    begun = [
        trial for trial in trials if trial.overrides_file.exists() and trial.path != request.folder
    ]
    return min(begun, key=lambda trial: int(trial.path.name), default=None)


def kept_values(request: Request) -> tuple[dict[str, Any], list[str]]:
    """For a new trial: an earlier trial's values of the defaults that have changed since it began.

    They are found by composing the earlier trial again, and comparing it with its saved config.
    """
    asked, trial, swept = request.asked, earlier_trial(request), request.swept or ()
    if trial is None:
        return {}, []
    fixed = [word for word in asked.overrides if key_of(word) not in swept]
    theirs = {key_of(word): word for word in trial.read_overrides() if key_of(word) in swept}
    again = request.command.resolved([*fixed, *theirs.values()])
    try:
        then = flatten(to_dict(parse(yaml.safe_load(trial.config_file.read_bytes()))))
    except (UserError, yaml.YAMLError, TypeError) as error:
        raise UserError(f"{trial.config_file} is damaged ({error}). Mend it.") from None
    now, mine = (flatten(to_dict(parse(with_absolute_paths(c.values)))) for c in (again, asked))

    kept = {}
    for key in then | now:
        was, value = then.get(key, ABSENT), now.get(key, ABSENT)
        counts = is_recipe(key) or key.startswith((*FIXED, "train.iterations", "data.skip_corrupt"))
        if not counts or was == value or key in swept or mine.get(key, ABSENT) != value:
            continue
        if key not in asked.chosen:
            # These are not defaults, but what that trial's classes were found to need.
            if was not in (ABSENT, None) and key != "model.pixel_range":
                kept[key] = was
        elif key != "train.iterations":
            raise UserError(
                f"{key} is {as_typed(was)} in {trial.path}, and {as_typed(value)} would put two "
                f"recipes into one sweep. {NEW_SWEEP}"
            )
    told = [f"{key}={as_typed(value)}" for key, value in kept.items()]
    notes = [f"As in {trial.path}, and not today's defaults: {' '.join(told)}"] * bool(told)
    return kept, notes


def on_the_same_data(
    request: Request, config: Config, load: Callable[[DataInfo | None], Dataset]
) -> Dataset:
    """The first trial to load its images notes them in the sweep's folder."""
    sweep, swept = request.folder.parent, request.swept or ()
    varied = [
        word for word in request.asked.overrides if key_of(word) in swept and "data" in key_of(word)
    ]
    key = json.dumps([config.data.name, config.data.size, config.data.channels, *varied])
    with files.locked(sweep):
        noted = _noted(sweep)
        first = DataInfo(**noted[key]) if key in noted else None
        if not noted and not varied and (trial := earlier_trial(request)) and trial.last.exists():
            first = data_info(read_checkpoint(trial.last))  # a sweep from before that file
        data = load(first)
        if first and data.info.fingerprint != first.fingerprint:
            raise UserError(
                f"this sweep's trials train on {first.description}, and this one would get other "
                f"images ({data.info.description}). Point data.root at the same images, or choose "
                "another hydra.sweep.dir."
            )
        if key not in noted:
            files.replace(
                sweep / "data.json", json.dumps(noted | {key: asdict(data.info)}).encode()
            )
    return data


def _noted(sweep: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads((sweep / "data.json").read_bytes()))
    return {}
