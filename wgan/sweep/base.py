"""One sweep has one base config and one data set, whatever changes between its trials."""

from typing import Any

import yaml

from wgan import UserError
from wgan.config import flatten, parse, to_dict
from wgan.config.request import Request
from wgan.config.resume import FIXED, NOT_INHERITED, is_recipe
from wgan.config.values import ABSENT, as_typed, key_of, with_absolute_paths
from wgan.run.folder import RunFolder

FOUND_OUT = ("model.pixel_range", "parallel.micro_batch", "data.range")
NEW_SWEEP = "Give the values that the sweep began with, or another hydra.sweep.dir."


def earlier_trial(request: Request) -> RunFolder | None:
    """The first of those that have most of this one's groups, such as its `model=`."""
    trials = (RunFolder(path) for path in request.folder.parent.iterdir() if path.name.isdigit())
    begun = [t for t in trials if t.overrides_file.exists() and t.path != request.folder]
    groups = {f"{group}={name}" for group, name in request.provenance.groups.items()}

    def distance(trial: RunFolder) -> tuple[int, int]:
        return len(groups - set(trial.read_overrides())), int(trial.path.name)

    return min(begun, key=distance, default=None)


def kept_values(request: Request) -> tuple[dict[str, Any], list[str]]:
    """For a new trial: an earlier trial's values of defaults that have changed since then."""
    if not (trial := earlier_trial(request)):
        return {}, []
    kept = {}
    for key, (was, value) in _changed_since(trial, request).items():
        if key not in request.provenance.chosen:
            # Not what that trial's classes were found to need: this one's are tried too.
            if was not in (ABSENT, None) and key not in FOUND_OUT:
                kept[key] = was
        elif is_recipe(key) or key.startswith(FIXED):
            raise UserError(
                f"{key} is {as_typed(was)} in {trial.path}, and {as_typed(value)} would put two "
                f"recipes into one sweep. {NEW_SWEEP}"
            )
    told = " ".join(f"{key}={as_typed(value)}" for key, value in kept.items())
    return kept, [f"As in {trial.path}, and not today's defaults: {told}"] if kept else []


def _changed_since(trial: RunFolder, request: Request) -> dict[str, tuple[Any, Any]]:
    """Its saved values and what the command gives it now, for keys that reach the new trial."""
    asked, swept = request, request.swept or ()
    fixed = [word for word in asked.provenance.overrides if key_of(word) not in swept]
    theirs = {key_of(word): word for word in trial.read_overrides() if key_of(word) in swept}
    again = Request.of(request.command, [*fixed, *theirs.values()])
    try:
        then = flatten(to_dict(parse(yaml.safe_load(trial.config_file.read_bytes()))))
    except (UserError, yaml.YAMLError, TypeError) as error:
        raise UserError(f"{trial.config_file} is damaged ({error}). Mend it.") from None
    now, mine = (flatten(to_dict(parse(with_absolute_paths(c.values)))) for c in (again, asked))
    pairs = {key: (then.get(key, ABSENT), now.get(key, ABSENT)) for key in then | now}
    return {
        key: (was, value)
        for key, (was, value) in pairs.items()
        if was != value == mine.get(key, ABSENT) and key not in (*swept, *NOT_INHERITED)
    }
