"""Which keys of a run's config are its settings, and which of those a short table shows."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from wgan import UserError
from wgan.config.command import parse_overrides
from wgan.config.source import require_shallow
from wgan.config.values import key_of
from wgan.run.files import Summary

Settings = dict[str, Any]  # by dotted key

NOT_SETTINGS = ("seed", "resume", "trust")
# These spread a run over devices. They change its speed and its rounding, but not the experiment.
DEVICE_KEYS = (
    *("parallel.name", "parallel.devices", "parallel.micro_batch", "parallel.exact"),
    *("parallel.timeout", "device", "threads"),
)
# These say what a run writes, and change nothing in its training.
OUTPUT_KEYS = (
    *("log.every", "log.sample_every", "log.gradients"),
    *("checkpoint.every", "checkpoint.keep"),
)
QUICK_YAML = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # PyYAML may be built without it


def read_yaml(path: Path) -> Any:
    require_shallow(text := path.read_bytes(), path)
    return yaml.load(text, QUICK_YAML)


def swept_keys(runs: Iterable[Path]) -> set[str]:
    """Return the keys that were varied by the sweeps that these run folders belong to."""
    keys: set[str] = set()
    for folder in {folder for run in runs for folder in run.resolve().parents}:
        if not (path := folder / "multirun.yaml").is_file():
            continue
        try:
            hydra = read_yaml(path)["hydra"]
            typed = parse_overrides(hydra["overrides"]["task"])
            keys |= {override.key_or_group for override in typed if override.is_sweep_override()}
            keys |= set(map(key_of, hydra["sweeper"].get("params") or ()))
        except (LookupError, TypeError, AttributeError, yaml.YAMLError):
            raise UserError(f"{path} is damaged. Repair it, or move it away.") from None
    return {"parallel.name" if key == "parallel" else key for key in keys}


def settings_of(config: Settings, summary: Summary, swept: set[str]) -> Settings:
    """Return the keys that say which experiment a run is."""
    ignored = {*DEVICE_KEYS, *OUTPUT_KEYS} - swept | {*NOT_SETTINGS}
    # The slice size is part of the experiment. An older or missing summary does not rule it out.
    if summary.get("sliced", True) and config.get("parallel.micro_batch"):
        ignored.discard("parallel.micro_batch")
    return {key: value for key, value in config.items() if key not in ignored}


def groups_of(config: Settings, overrides: Sequence[str]) -> Settings:
    """Return the option of each config group that was typed for a run, such as model: deep."""
    typed = {key_of(word): word.partition("=")[2] for word in overrides}
    return {
        key: option
        for key, option in typed.items()
        if "." not in key and key not in (*config, "parallel", "sweep")
    }


def varied(settings: Sequence[Settings], typed: Sequence[str]) -> list[str]:
    """Return every key that differs between the settings, starting with the typed ones."""
    keys = dict.fromkeys([*typed, *(key for each in settings for key in each)])
    return [key for key in keys if _count_distinct(settings, [key]) > 1]


def without_followers(
    settings: Sequence[Settings], typed: Sequence[str], groups: Collection[str]
) -> list[str]:
    """Return the varied keys, except untyped ones whose value follows from a group or a class.

    For example, `train.optimizer` follows from `loss=clip`.
    """
    keys = varied(settings, typed)
    causes = [k for k in keys if k in typed and (k in groups or k.endswith((".name", "_target_")))]
    explained = _count_distinct(settings, causes)
    return [k for k in keys if k in typed or _count_distinct(settings, [*causes, k]) > explained]


def _count_distinct(settings: Sequence[Settings], keys: list[str]) -> int:
    return len({repr([each.get(key) for key in keys]) for each in settings})
