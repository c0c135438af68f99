"""The config of a resumed run: the saved one, with what the user asks for now on top."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from wgan import UserError
from wgan.config import classes
from wgan.config.job import RunPaths
from wgan.config.keywords import select_keywords, with_recursive_key
from wgan.config.loss_choice import with_inherited_defaults
from wgan.config.provenance import Provenance
from wgan.config.request import Request
from wgan.config.schema import Config
from wgan.config.validate import parse, to_dict
from wgan.config.values import ABSENT, as_typed, flatten, key_of, with_absolute_paths, with_values

# These keys describe one start on one machine, so a resume does not inherit them.
NOT_INHERITED = ("parallel.name", "parallel.devices", "threads", "device", "resume", "trust")
# A resume refuses to change a key with one of these prefixes: it would be another experiment.
FIXED = (
    *("seed", "init", "model.", "loss.name", "loss._target_", "train.optimizer"),
    *("data.name", "data._target_", "data.size", "data.channels"),
)
# A resume may change these, but the run then learns something else.
RECIPE = ("train.", "loss.", "precision")
# For each group, the keys that show which of its files was chosen.
GROUP_KEYS = {
    "data": ("data.name",),
    "loss": ("loss.name", "loss._target_"),
    "model": ("model.generator._target_", "model.critic._target_"),
}


def resumed_config(
    request: Request, paths: RunPaths, saved: dict[str, Any], earlier_overrides: Sequence[str]
) -> tuple[Config, list[str]]:
    """Return the config, and lines for the log."""
    try:
        before = to_dict(parse(saved["config"]))
    except UserError as error:
        raise UserError(
            f"the saved config cannot be trained on. It may be from a newer wgan: {error}"
        ) from None
    requested = flatten(with_absolute_paths(request.values))
    edited = _edited_keys(request.provenance, saved["own_files"], earlier_overrides)
    on_top = {key: requested.get(key, ABSENT) for key in edited | set(NOT_INHERITED)}
    has_slices = saved["sliced"] or before["parallel"]["exact"]
    if has_slices and on_top.get("parallel.micro_batch") is None:
        on_top.pop("parallel.micro_batch", None)  # null asks for a choice, which the run has made

    in_grid = request.swept is not None and request.resume == "auto"
    advice = "Leave it out, or start a new run."
    if in_grid:
        advice = (
            "Trials are numbered by their place in the grid, so give a changed grid a new "
            f"hydra.sweep.dir. Or remove {paths.folder} to train that trial again."
        )
    _require_same_experiment(flatten(before), on_top, advice)
    config = parse(with_values(before, on_top))
    # Running a sweep again may make its trials longer, but must not turn them into other trials.
    recipe = [line for key, line in changes(saved, config).items() if is_recipe(key)]
    if in_grid and recipe:
        raise UserError(f"{paths.folder} holds another trial: {'; '.join(recipe)}. {advice}")
    if saved["iteration"] > config.train.iterations:
        raise UserError(
            f"train.iterations is {config.train.iterations}, but the run has done "
            f"{saved['iteration']} already. Give a larger number to extend it."
        )

    notes = [f"Resuming at iteration {saved['iteration']}"]
    if paths.parent:
        notes.append(
            f"This is a new folder, with the curves up to there. {paths.parent} stays as it is."
        )
    return config, notes


def for_evaluation_only(
    config: Config, overrides: tuple[str, ...], saved: dict[str, Any]
) -> tuple[Config, tuple[str, ...]]:
    """With no iterations left, ignore what affects only training, and use one device."""
    trained = parse(saved["config"])
    config = config.replace(
        train=trained.train.replace(iterations=config.train.iterations),
        parallel=trained.parallel.replace(name="single", devices=None),
        loss=trained.loss,
        precision=trained.precision,
        compile="auto" if trained.compile == "auto" else False,  # `true` needs a C++ compiler
    )
    return config, tuple(o for o in overrides if key_of(o).startswith(("log.", "train.iterations")))


def changes(saved: dict[str, Any], config: Config) -> dict[str, str]:
    """Return a line for the log for each inherited key that `config` changes."""
    before, now = flatten(to_dict(parse(saved["config"]))), flatten(to_dict(config))
    pairs = {key: (before.get(key, ABSENT), now.get(key, ABSENT)) for key in before | now}
    return {
        key: f"{key} changes from {as_typed(old)} to {as_typed(new)}"
        for key, (old, new) in pairs.items()
        if key not in NOT_INHERITED and old != new
    }


def differences_from_files(request: Request, config: Config) -> list[str]:
    """Return a line for the log for each key whose saved value a new run would not get."""
    values = with_absolute_paths(request.values)
    with suppress(UserError):  # the command alone may not make a whole config
        values = to_dict(fresh := with_recursive_key(parse(values), request.provenance))
        if classes.targets(values) == classes.targets(to_dict(config)):  # so they have consent
            fresh = with_inherited_defaults(fresh, request.provenance)
            values = to_dict(select_keywords(fresh, request.provenance))
    kept, now = flatten(to_dict(config)), flatten(values)
    # The probes and the data fill these in, so the files say nothing about them.
    found = ["model.pixel_range"]
    found += [key for key in ("parallel.micro_batch", "data.range") if now.get(key) is None]
    return [
        f"{key} keeps its saved value {as_typed(old)}, "
        f"though the config files now say {as_typed(new)}"
        for key in kept | now
        if (old := kept.get(key, ABSENT)) != (new := now.get(key, ABSENT)) and key not in found
    ]


def is_recipe(key: str) -> bool:
    return key.startswith(RECIPE) and key != "train.iterations"


def _require_same_experiment(before: dict[str, Any], on_top: dict[str, Any], advice: str) -> None:
    for key in (key for prefix in FIXED for key in sorted(on_top) if key.startswith(prefix)):
        old, new = before.get(key, ABSENT), on_top[key]
        same_size = key == "data.size" and new == [old, old]
        only_a_label = key == "loss.name" and before[key] == before["loss._target_"]
        if new != old and not (same_size or only_a_label):
            raise UserError(
                f"{key} is {as_typed(old)} in the saved run, and {as_typed(new)} would make it "
                f"another experiment. {advice}"
            )


def _edited_keys(
    provenance: Provenance, before: dict[str, list[str]], earlier_overrides: Sequence[str]
) -> set[str]:
    """Return the keys that the user sets now. `before` is the saved run's `own_files`.

    A shipped value is no edit, because an upgrade may have changed it. Of a shipped group, only the
    choice counts. The exception is an experiment that is chosen for the first time.
    """
    keys, now = set(provenance.chosen), provenance.own_files
    for group in provenance.groups:
        keys.update(GROUP_KEYS.get(group, ()))
    newly_typed = {
        f"{group}/{name}"
        for group, name in provenance.groups.items()
        if f"{group}={name}" not in earlier_overrides
    }
    for file in provenance.files:
        is_new = file.name in newly_typed or bool(before and now and file.name not in before)
        if file.owner != "shipped" or (is_new and file.name.startswith("experiment/")):
            keys.update(file.values, before.get(file.name, ()))  # a deleted line is an edit too
            keys.update(key for group in file.groups for key in GROUP_KEYS.get(group, ()))
    for dropped in before.keys() - now.keys() if now else ():
        keys.update(before[dropped] if dropped.startswith("experiment/") else ())
    return keys
