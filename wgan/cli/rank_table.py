"""The two tables of `wgan rank`. Each is returned as its cells, and the notes to put beneath."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wgan.cli.table import Cells, as_text, number_text
from wgan.config.values import as_typed
from wgan.sweep import ranking, settings
from wgan.sweep.ranking import Metric, Row
from wgan.sweep.settings import Settings

WIDTH = 100
LEGEND = "± is the mean's standard error. A tie is a difference within twice its standard error."

Columns = dict[str, list[str]]  # by header


def full(rows: list[Row], names: list[str]) -> tuple[Cells, list[str]]:
    """Return a table of every key that differs, every metric and every run."""
    shown, typed, _ = _settings(rows)
    keys = {key: [_value(each.get(key)) for each in shown] for key in settings.varied(shown, typed)}
    last = {
        "which seeds": [",".join(map(str, row.seeds)) for row in rows],
        "runs": [",".join(str(run.folder.path) for run in row.runs) for row in rows],
        "status": [row.status for row in rows],
    }
    return _cells(keys, _results(rows, names) | last), [LEGEND] if names else []


def short(rows: list[Row], names: list[str]) -> tuple[Cells, list[str]]:
    """Return a table of the chosen settings and the deciding metric, abbreviated to fit `WIDTH`."""
    shown, typed, groups = _settings(rows)
    values = {
        key: [each.get(key) for each in shown]
        for key in settings.without_followers(shown, typed, groups)
    }
    keys = {key: list(map(_value, column)) for key, column in values.items()}
    best = [row.best(names[0] if names else None).folder.path for row in rows]
    results = _results(rows, names[:1]) | {"best run": list(map(str, best))}
    if any(row.status != "finished" for row in rows):
        results["status"] = [row.status.removeprefix("finished, ") for row in rows]
    notes = [LEGEND] if names else []

    def too_wide() -> bool:
        return max(map(len, as_text(_cells(keys, results)).splitlines())) > WIDTH

    shared = next((p for p in best[0].parents if all(p in run.parents for run in best)), Path())
    if too_wide() and shared.name:
        results["best run"] = [str(path.relative_to(shared)) for path in best]
        notes.append(f"The runs are in {shared}")
    if too_wide():
        keys = {key: _short_values(key, column) for key, column in values.items()}
    if too_wide():
        keys = {_short_key(key, list(keys)): column for key, column in keys.items()}
    if too_wide() and names:
        results = {"distance": results.pop(names[0])} | results
        notes.append(f"The distance is {names[0]}.")
    return _cells(keys, results), notes


def _settings(rows: list[Row]) -> tuple[list[Settings], list[str], set[str]]:
    """Return each row's settings with its groups' options, the typed keys, and those groups."""
    runs = [run for row in rows for run in row.runs]
    # A group needs no column where `loss.name` or `data.name` has its option.
    groups = {
        group
        for run in runs
        for group, option in run.groups.items()
        if option != run.config.get(f"{group}.name")
    }
    shown = [
        dict.fromkeys(groups, "default")
        | {g: run.groups[g] for run in row.runs for g in run.groups if g in groups}
        | row.runs[0].settings
        for row in rows
    ]
    return shown, [key for run in runs for key in run.typed], groups


def _results(rows: list[Row], names: list[str]) -> Columns:
    columns = {name: [_figure(row.metric(name)) for row in rows] for name in names}
    columns["seeds"] = [str(len(set(row.seeds))) for row in rows]
    if names:
        columns["ties"] = [_spans(ranks) or "-" for ranks in ranking.ties(rows, names[0])]
    return columns


def _cells(keys: Columns, results: Columns) -> Cells:
    ranks = [str(n) for n, _ in enumerate(results["seeds"], 1)]
    columns = [("rank", ranks), *keys.items(), *results.items()]
    return list(zip(*([header, *cells] for header, cells in columns), strict=True))


def _figure(metric: Metric | None) -> str:
    """Format the error with two digits, and the mean with as many decimals."""
    if metric is None:
        return "-"
    if not metric.error or not math.isfinite(metric.error):
        return number_text(metric.mean)
    decimals = min(max(0, 1 - math.floor(math.log10(metric.error))), 6)
    return f"{metric.mean:.{decimals}f} ± {metric.error:.{decimals}f}"


def _value(value: Any) -> str:
    """Format a config value without rounding it."""
    if value is None:
        return "-"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_value, value))}]"
    return as_typed(value).removesuffix(".0" if type(value) is float else "")


def _short_values(key: str, values: Sequence[Any]) -> list[str]:
    """Round floats, and drop modules and folders, unless two values would then look the same."""

    def shorten(value: Any, digits: int) -> str:
        text = _value(float(f"{value:.{digits}g}") if type(value) is float else value)
        if key.endswith((".name", "_target_")):
            return text.rpartition(".")[2]
        return Path(text).name if Path(text).is_absolute() else text

    whole = list(map(_value, values))
    attempts = ([shorten(value, digits) for value in values] for digits in range(3, 17))
    return next((texts for texts in attempts if len(set(texts)) == len(set(whole))), whole)


def _short_key(key: str, keys: list[str]) -> str:
    """Return the shortest ending that no other key has: lr for train.lr, and loss for loss.name."""

    def endings(key: str) -> list[str]:
        parts = key.removesuffix(".name").removesuffix("._target_").split(".")
        return [".".join(parts[start:]) for start in reversed(range(len(parts)))]

    taken = {ending for other in keys if other != key for ending in endings(other)}
    return next((ending for ending in endings(key) if ending not in taken), key)


def _spans(numbers: list[int]) -> str:
    """Format 1, 2, 3, 5 as "1-3,5"."""
    firsts, lasts = ([n for n in numbers if n + step not in numbers] for step in (-1, 1))
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))
