"""`wgan rank`: the runs of a sweep, best first."""

import json
import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from wgan.cli.table import print_table
from wgan.config import flatten
from wgan.config.compose import key_of
from wgan.errors import UserError
from wgan.run.folder import read_overrides

FIGURES = ("frechet_distance", "precision", "recall", "confident_share", "rarest_share")
RESUME = "A resume scores a finished run, if log.evaluate_every is above 0."


@dataclass(frozen=True)
class Trial:
    folder: Path
    config: dict[str, Any]
    overrides: dict[str, str]
    summary: dict[str, Any]

    def value(self, key: str) -> str:
        """Unrounded, from the config. A group such as `experiment` is from the command line."""
        found = self.config.get(key, self.config.get(f"{key}.name", self.overrides.get(key, "-")))
        return str(found).removesuffix(".0") if isinstance(found, float) else str(found)

    @property
    def quality(self) -> dict[str, float]:
        # A diverged run's last figures are those of a model that it no longer is.
        return {} if self.summary["status"] == "diverged" else self.summary.get("quality", {})

    @property
    def scored_last(self) -> bool:
        """Data other than MNIST is scored at the end, or by a resume, with a feature model."""
        return self.config.get("data.name") != "mnist"

    def yardstick(self) -> tuple[str, ...]:
        """Figures compare only where this is equal."""
        model = self.value("log.feature_model") if self.scored_last else ""
        return self.summary["data"], self.value("log.evaluate_samples"), model

    def caveat(self) -> str | None:
        """Why a finished run's place in the order is not that of its final weights."""
        if self.summary["status"] != "finished":
            return None
        if not self.quality:
            return "has no figures"
        scored, done = self.summary.get("quality_iteration"), self.summary.get("iteration")
        return None if scored == done else f"was last scored at iteration {scored} of {done}"

    def order(self) -> tuple[bool, float]:
        return self.summary["status"] != "finished", self.quality.get(FIGURES[0], math.inf)


def main(sweeps: list[Path]) -> None:
    trials = [_read(folder) for folder in _runs_below(sweeps)]
    varied = _varied(trials)
    figures = [name for name in FIGURES if any(name in trial.quality for trial in trials)]
    rows = [
        (
            trial.folder,
            *map(trial.value, varied),
            *(trial.quality.get(name, "-") for name in figures),
            trial.summary["status"],
        )
        for trial in sorted(trials, key=Trial.order)
    ]
    print_table([("run", *varied, *figures, "status"), *rows])
    for trial in trials:
        if figures and (caveat := trial.caveat()):
            way_out = RESUME if trial.scored_last else "`wgan evaluate` scores it as it is now."
            print(f"\n{trial.folder} {caveat}. {way_out}")
    if not figures:
        way_out = RESUME if all(t.scored_last for t in trials) else "See log.evaluate_every."
        if all(trial.summary["status"] != "finished" for trial in trials):
            way_out = "None has finished."
        print(f"\nNo run has quality figures, so this order means nothing. {way_out}")
    elif len({trial.yardstick() for trial in trials if trial.quality}) > 1:
        print(
            "\nThese runs differ in data, log.evaluate_samples or log.feature_model, "
            "so their figures do not compare."
        )


def _runs_below(sweeps: list[Path]) -> Iterable[Path]:
    """Each once, though one of the folders may hold another."""
    runs: dict[Path, Path] = {}
    empty = []
    for sweep in sweeps:
        found = [path.parent.parent for path in sorted(sweep.glob("**/.hydra/config.yaml"))]
        for run in found:
            runs.setdefault(run.resolve(), run)
        if not found:
            empty.append(str(sweep))
    none = f"there are no runs in {', '.join(empty)}."
    if not runs:
        raise UserError(f"{none} Give a sweep's folder, as outputs/sweep_*.")
    if empty:  # a sweep that was refused leaves such a folder
        print(f"WARNING: {none}", file=sys.stderr)
    return runs.values()


def _varied(trials: list[Trial]) -> list[str]:
    def differing(keys: Iterable[str]) -> list[str]:
        return [key for key in dict.fromkeys(keys) if len({t.value(key) for t in trials}) > 1]

    named = differing(key for trial in trials for key in trial.overrides if key != "resume")
    keys = [key for trial in trials for key in trial.config]
    if not set(named) <= set(keys):  # a group such as `experiment` stands for all that it sets
        return named
    # Keys that nobody named differ too, if the defaults changed between two starts of a sweep.
    return differing([*named, *keys])


def _read(folder: Path) -> Trial:
    summary = folder / "summary.json"
    try:
        return Trial(
            folder,
            flatten(yaml.safe_load((folder / ".hydra" / "config.yaml").read_bytes())),
            {key_of(override): override.partition("=")[2] for override in read_overrides(folder)},
            {"status": "unfinished"}
            | (json.loads(summary.read_bytes()) if summary.exists() else {}),
        )
    except (ValueError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise UserError(
            f"{folder} has a damaged summary.json or .hydra/ ({error}). Mend it, or move it away."
        ) from None
