"""`resolve`: from a request, and perhaps a saved run, to the job that the workers get."""

import shlex
from collections.abc import Sequence
from typing import Any

from wgan import UserError
from wgan.config import classes, resume
from wgan.config.command import quoted
from wgan.config.job import Job, RunPaths
from wgan.config.keywords import is_among, select_keywords, with_recursive_key
from wgan.config.loss_choice import with_inherited_defaults
from wgan.config.nested import targets_in
from wgan.config.request import Request
from wgan.config.schema import Config
from wgan.config.source import shipped_defaults
from wgan.config.unused_keys import unused_keys
from wgan.config.validate import keys, parse, to_dict
from wgan.config.values import as_typed, flatten, key_of, with_absolute_paths, with_values
from wgan.system import cluster


def resolve(
    request: Request,
    paths: RunPaths | None = None,
    saved: dict[str, Any] | None = None,
    earlier_overrides: Sequence[str] = (),
    sweep_values: dict[str, Any] | None = None,
) -> Job:
    """Decide the run's config, or refuse the request.

    `saved` is the checkpoint to resume from, and `earlier_overrides` are those of its run's earlier
    starts. `sweep_values` are those that a new trial takes from its sweep's base config.
    """
    paths, provenance = paths or RunPaths(request.folder), request.provenance
    overrides, explicit = provenance.overrides, provenance.chosen - {"data.range"}
    if saved:
        config, notes = resume.resumed_config(request, paths, saved, earlier_overrides)
    else:
        config, notes = _new_config(request, sweep_values or {})
    _require_consent(config, request, paths)  # before the lines below import any class
    if not saved:
        config = with_inherited_defaults(config, provenance)

    if request.swept is None:  # a sweep refuses only the keys that none of its trials uses
        for key, reason in unused_keys(config, provenance, new_run=not saved).items():
            raise UserError(f"{key} has no effect: {reason}. Leave it out.")
    if saved and request.resume == "auto":
        notes += resume.differences_from_files(request, config)
    if not saved:
        config = select_keywords(config, provenance)
        explicit |= provenance.typed if request.swept is None else frozenset()
    elif saved["iteration"] == config.train.iterations:
        config, overrides = resume.for_evaluation_only(config, overrides, saved)
    if saved:
        notes += resume.changes(saved, config).values()

    return Job(
        config,
        paths,
        saved,
        tuple(notes),
        overrides,
        own_files=provenance.own_files or (saved["own_files"] if saved else {}),
        swept=request.swept or (),
        shares_data=request.numbered and not saved,
        resume_command=_resume_command(request, paths, config),
        explicit=explicit,
    )


def unused_keys_of_trial(request: Request, new_sweep: bool) -> dict[str, str]:
    """Return the keys that have no effect in a sweep's trial, each with the reason."""
    config = parse(request.values)
    _require_consent(config, request, RunPaths(request.folder))
    config = with_inherited_defaults(config, request.provenance)
    return unused_keys(config, request.provenance, new_run=new_sweep)


def _new_config(request: Request, sweep_values: dict[str, Any]) -> tuple[Config, list[str]]:
    config, notes = parse(with_absolute_paths(with_values(request.values, sweep_values))), []
    if sweep_values:
        words = " ".join(f"{key}={as_typed(value)}" for key, value in sweep_values.items())
        notes.append(f"As in the sweep's base config, and not today's defaults: {words}")
    given, defaults = flatten(request.values), shipped_defaults()
    for key, field in keys():
        if (
            key not in given
            and not field.is_required()
            and defaults[key] not in (None, [], field.default)
        ):
            notes.append(
                f"The config lacks {key}, so it is {field.default} as in older runs, and not the "
                "default."
            )
    if request.resume == "auto" and not request.named:
        notes.append("WARNING: resume=auto needs a fixed hydra.run.dir to find this run again.")
    return with_recursive_key(config, request.provenance), notes


def _require_consent(config: Config, request: Request, paths: RunPaths) -> None:
    """A class that only a saved run names needs `trust=true`. The user's own naming is consent."""
    if config.trust:
        return
    provenance, given = request.provenance, targets_in(request.values)
    saved = provenance.set_by("run")

    def named_by_user(key: str, target: str) -> bool:
        # The `_target_` may stand in a list, which is the value of one key.
        chosen = any(is_among(whole, [key]) for whole in provenance.chosen - saved)
        return given.get(key) == target and (chosen or not saved)

    targets = classes.targets(to_dict(config)).items()
    classes.require_trust(
        {key: target for key, target in targets if not named_by_user(key, target)},
        paths.checkpoint or request.command.path,
        "trust=true",
    )


def _resume_command(request: Request, paths: RunPaths, config: Config) -> str:
    """It repeats the overrides that a resume does not inherit, and the consent to own classes."""
    repeated = {*resume.NOT_INHERITED, "parallel", *classes.TARGET_KEYS} - {"resume"}
    words = [quoted(f"resume={paths.folder}")]
    words += [word for word in request.provenance.overrides if key_of(word) in repeated]
    targets = classes.targets(to_dict(config))
    own = {key for key, target in targets.items() if not classes.is_shipped(target)}
    if own - (request.provenance.typed & repeated) and "trust=true" not in words:
        words.append("trust=true")
    launcher, program = cluster.launcher(), request.command.program
    name = launcher.name if launcher and config.parallel.name == "ddp" else None
    command = shlex.join([*(program[1:] if name == cluster.TORCHRUN else program), *words])
    if name in (cluster.TORCHRUN, cluster.SRUN, cluster.MPIRUN):
        return f"{name} [the same options] {command}"
    return command
