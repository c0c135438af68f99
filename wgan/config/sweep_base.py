"""A sweep's base config: the values that its trials share, whatever the files say later."""

from contextlib import suppress
from typing import Any

from wgan import UserError
from wgan.config import loader
from wgan.config.request import Request
from wgan.config.resume import FIXED, NOT_INHERITED, is_recipe
from wgan.config.values import ABSENT, as_typed, flatten, key_of, with_absolute_paths

BASE = "base"
# Values by dotted key, under `BASE`. Where a group is swept, the trials that choose one of its
# files share that file's values too, so each choice has an entry, such as `model=deep`.
SweepBase = dict[str, dict[str, Any]]


def current_base(request: Request) -> SweepBase:
    """Compose the trial's command without its swept values, from the files as they are now."""
    swept, provenance = request.swept or (), request.provenance
    shared = [word for word in request.command.overrides if key_of(word) == "hydra.searchpath"]
    shared += [word for word in provenance.overrides if key_of(word) not in swept]
    choices = [word for word in provenance.overrides if key_of(word) in swept]
    entries = {word: [word] for word in choices if key_of(word) in provenance.groups}
    entries[BASE] = []
    base = {}
    for name, words in entries.items():
        with suppress(UserError):  # a swept group may have no default
            config, _ = loader.compose(request.command, shared + words)
            base[name] = flatten(with_absolute_paths(loader.job_values(config)))
    return base


def kept_values(request: Request, stored: SweepBase, current: SweepBase) -> dict[str, Any]:
    """Return the stored value of each default that has changed since the sweep began.

    A change that the user asks for is refused if it would put two recipes into one sweep.
    """
    trial, kept = flatten(with_absolute_paths(request.values)), {}
    for name, now in current.items():
        for key in stored[name] | now:
            old, new = stored[name].get(key, ABSENT), now.get(key, ABSENT)
            reaches_trial = trial.get(key, ABSENT) == new and key not in (request.swept or ())
            if old == new or not reaches_trial or key in NOT_INHERITED or "${" in str(old):
                continue
            if key not in request.provenance.chosen:
                kept[key] = old
            elif is_recipe(key) or key.startswith(FIXED):
                raise UserError(
                    f"{key} is {as_typed(old)} in the sweep {request.folder.parent}, and "
                    f"{as_typed(new)} would put two recipes into one sweep. Give the values that "
                    "the sweep began with, or another hydra.sweep.dir."
                )
    return kept
