"""Ranks runs by quality. Runs that differ only in their seed or their devices share a row."""

import json
import math
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from wgan import UserError
from wgan.config import flatten, parse, to_dict
from wgan.config.validate import SHIPPED_LOSSES
from wgan.config.values import key_of
from wgan.run.files import RunFiles, Summary
from wgan.sweep.settings import Settings, groups_of, read_yaml, settings_of, swept_keys

# Runs are ranked by the first of these metrics that all of them have. The last one uses test
# images, and is the only one in runs from before checkpoint format 4.
CRITERIA = ("frechet_distance_train", "sliced_wasserstein", "frechet_distance")
# The config key that records each of these choices on the command line.
SYNONYMS = {
    "parallel": "parallel.name",
    "data": "data.name",
    "loss": "loss.name",
    "loss._target_": "loss.name",
}


@dataclass(frozen=True)
class Run:
    folder: RunFiles
    config: Settings
    settings: Settings  # the part of the config that says which experiment this is
    groups: Settings  # the options of the groups that were typed
    typed: list[str]
    summary: Summary

    @classmethod
    def read(cls, folder: RunFiles, swept: set[str]) -> "Run":
        overrides = folder.read_overrides()
        try:
            config = flatten(values := read_yaml(folder.config_file))
            summary = {"status": "unfinished"} | (folder.read_summary() or {})
        except (ValueError, TypeError, AttributeError, RecursionError, yaml.YAMLError) as error:
            raise UserError(
                f"{folder.path} has a damaged summary.json or .hydra/ ({error}). "
                "Repair it, or move it away."
            ) from None
        with suppress(UserError):
            config = flatten(to_dict(parse(values)))  # this adds the keys that older runs lack
        if str(config.get("loss._target_")).startswith(SHIPPED_LOSSES):
            config["loss._target_"] = None  # `loss.name` says the same, and more briefly
        settings, groups = settings_of(config, summary, swept), groups_of(config, overrides)
        typed = [SYNONYMS.get(key, key) for key in map(key_of, overrides)]
        return cls(folder, config, settings, groups, [*typed, *groups], summary)

    @property
    def quality(self) -> dict[str, float]:
        # A diverged run's last metrics describe the model from before it diverged.
        return {} if self.summary["status"] == "diverged" else self.summary.get("quality", {})

    @property
    def is_good(self) -> bool:
        return self.summary["status"] == "finished" and not self.summary.get("collapsed")


class Metric(NamedTuple):
    mean: float
    deviation: float | None  # over seeds, if there are several
    error: float | None  # the mean's standard error: the larger of that over seeds and over samples


@dataclass(frozen=True)
class Row:
    """Runs with the same settings and the same status."""

    runs: list[Run]
    _metrics: dict[str, Metric | None] = field(default_factory=dict)

    def metric(self, name: str) -> Metric | None:
        if name not in self._metrics:  # finding the ties asks for each row once for every other
            self._metrics[name] = self._summarize(name)
        return self._metrics[name]

    def _summarize(self, name: str) -> Metric | None:
        if not (values := self._by_seed(name)):
            return None
        deviation = statistics.stdev(values) if values[1:] else None
        errors = self._by_seed(f"{name}_error")
        of_samples = math.sqrt(statistics.fmean(e**2 for e in errors)) if errors else None
        found = [spread for spread in (deviation, of_samples) if spread is not None]
        error = max(found) / math.sqrt(len(values)) if found else None
        return Metric(statistics.fmean(values), deviation, error)

    def _by_seed(self, name: str) -> list[float]:
        """Return one value for each seed. Runs that repeat a seed are averaged."""
        values: dict[Any, list[float]] = {}
        for run in self.runs:
            if name in run.quality:
                values.setdefault(run.config.get("seed"), []).append(run.quality[name])
        return [statistics.fmean(each) for each in values.values()]

    def ties_with(self, other: "Row", name: str) -> bool:
        """Whether the two rows' means differ by at most two standard errors of the difference."""
        mine, theirs = self.metric(name), other.metric(name)
        if not (mine and theirs) or mine.error is None or theirs.error is None:
            return False
        return abs(mine.mean - theirs.mean) <= 2 * math.hypot(mine.error, theirs.error)

    def best(self, name: str | None) -> Run:
        return min(self.runs, key=lambda r: (not r.is_good, r.quality.get(name or "", math.inf)))

    @property
    def seeds(self) -> list[Any]:
        return [run.config.get("seed") for run in self.runs]

    @property
    def status(self) -> str:
        status, collapsed = (
            self.runs[0].summary["status"],
            sum(bool(r.summary.get("collapsed")) for r in self.runs),
        )
        if not collapsed:
            return status
        return (
            f"{status}, collapsed"
            if collapsed == len(self.runs)
            else f"{status}, {collapsed} collapsed"
        )


def read(folders: Sequence[RunFiles]) -> list[Run]:
    swept = swept_keys(folder.path for folder in folders)
    return [Run.read(folder, swept) for folder in folders]


def criterion(runs: Sequence[Run]) -> str | None:
    scored = [run.quality for run in runs if run.quality]
    counts = {name: sum(name in quality for quality in scored) for name in CRITERIA}
    return max(CRITERIA, key=lambda name: counts[name]) if scored else None


def rows(runs: Sequence[Run]) -> list[Row]:
    """Group the runs into rows, best first. Unfinished and collapsed runs come last."""
    alike: dict[str, list[Run]] = {}
    for run in runs:
        same = [run.settings, run.summary["status"], run.summary.get("data")]
        alike.setdefault(json.dumps(same, sort_keys=True, default=str), []).append(run)
    name = criterion(runs) or ""

    def place(row: Row) -> tuple[bool, bool, float]:
        finished = row.runs[0].summary["status"] == "finished"
        return (
            not finished,
            not any(run.is_good for run in row.runs),
            (row.metric(name) or [math.inf])[0],
        )

    return sorted(map(Row, alike.values()), key=place)


def ties(rows: Sequence[Row], name: str | None) -> list[list[int]]:
    """For each row, return the ranks of the rows that it ties with. The first row has rank 1."""
    return [
        [
            n
            for n, other in enumerate(rows, 1)
            if name and other is not row and row.ties_with(other, name)
        ]
        for row in rows
    ]


def comparable(runs: Sequence[Run]) -> bool:
    """Whether all the runs were scored against the same images, in the same way."""
    in_features = criterion(runs) != "sliced_wasserstein"

    def yardstick(run: Run) -> str:
        keys = ["data.size", "data.channels", "log.evaluate_samples"]
        if in_features and run.config.get("data.name") != "mnist":
            keys.append("log.feature_model")
        return str([run.summary.get("data"), *map(run.config.get, keys)])

    return len({yardstick(run) for run in runs if run.quality}) <= 1


def best_run(sweep: Path) -> tuple[RunFiles, str]:
    """Return the best run of the best row, and the metric that decided."""
    runs = [run for run in read(RunFiles.below(sweep)) if run.is_good]
    if not (name := criterion(runs)) or not comparable(runs):
        why = "their metrics do not compare" if name else "none has finished with quality metrics"
        raise UserError(
            f"no run in {sweep} is the best, since {why}. "
            f"Give one of the runs in {sweep}, which `wgan rank` lists."
        )
    return rows(runs)[0].best(name).folder, name
