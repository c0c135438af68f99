"""`wgan rank`: the runs of a sweep, best first, with those that differ only in seed on one row."""

import csv
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wgan import UserError
from wgan.cli.table import number_text, print_table
from wgan.config.values import as_typed
from wgan.run.files import RunFiles
from wgan.sweep import ranking
from wgan.sweep.ranking import Row, Run
from wgan.system import console

SHOWN = (
    "frechet_distance",
    "kernel_distance",
    "precision",
    "recall",
    "confident_share",
    "rarest_share",
)
RESUME = "A resume scores a finished run, if log.evaluate_every is above 0."


def main(sweeps: list[Path], form: str | None) -> None:
    runs = [Run.read(folder) for folder in _runs_below(sweeps)]
    rows, keys, criterion = ranking.rows(runs), ranking.varied(runs), ranking.criterion(runs)
    names = [name for run in runs for name in run.quality if not name.endswith("_error")]
    names = list(dict.fromkeys([criterion, *names])) if criterion else []
    records = [_record(row, rows, keys, names) for row in rows]
    if form == "json":
        print(json.dumps(records, indent=2, default=str))
    elif form == "csv":
        _print_csv(records, keys, names)
    else:
        _print_table(records, keys, [*names[:1], *(name for name in SHOWN if name in names[1:])])
    for note in _notes(runs, records, criterion):
        print(f"\n{note}", file=sys.stderr if form else sys.stdout)


def _runs_below(sweeps: list[Path]) -> list[RunFiles]:
    """Return the runs below these folders, each once even if one folder contains another."""
    found = {sweep: RunFiles.below(sweep) for sweep in sweeps}
    runs: dict[Path, RunFiles] = {}
    for folder in (folder for folders in found.values() for folder in folders):
        runs.setdefault(folder.path.resolve(), folder)
    none = f"there are no runs in {', '.join(str(sweep) for sweep in found if not found[sweep])}."
    if not runs:
        raise UserError(f"{none} Give a sweep's folder, as outputs/sweep_*.")
    if not all(found.values()):
        console.err.warning(f"WARNING: {none}")
    return list(runs.values())


def _record(row: Row, rows: list[Row], keys: list[str], names: list[str]) -> dict[str, Any]:
    metrics = {name: found._asdict() for name in names if (found := row.metric(name))}
    ties = [
        n
        for n, other in enumerate(rows, 1)
        if names and other is not row and row.ties_with(other, names[0])
    ]
    return {
        "settings": {key: row.runs[0].config.get(key) for key in keys},
        "runs": [str(run.folder.path) for run in row.runs],
        "seeds": [run.config.get("seed") for run in row.runs],
        "count": len(row.runs),
        "status": row.status,
        "figures": metrics,
        "ties_with": ties,
    }


def _print_table(records: list[dict[str, Any]], keys: list[str], names: list[str]) -> None:
    def cell(metric: dict[str, Any] | None, part: str = "mean") -> str:
        if metric is None or metric[part] is None:
            return "-"
        spread = metric["deviation"] if part == "mean" else None
        about = "" if spread is None else f"±{number_text(float(f'{spread:.2g}'))}"
        return number_text(metric[part]) + about

    table = []
    for number, record in enumerate(records, 1):
        metrics = record["figures"]
        row = {"run": ",".join(record["runs"])}
        row |= {key: _setting(value) for key, value in record["settings"].items()}
        row |= {name: cell(metrics.get(name)) for name in names}
        if names:
            row |= {"error": cell(metrics.get(names[0]), "error"), "row": str(number)}
            row["ties_with"] = _spans(record["ties_with"]) or "-"
        if any(each["seeds"] != records[0]["seeds"][:1] for each in records):
            row |= {"count": str(record["count"]), "seed": ",".join(map(str, record["seeds"]))}
        table.append(row | {"status": record["status"]})
    print_table([list(table[0]), *(list(row.values()) for row in table)])


def _print_csv(records: list[dict[str, Any]], keys: list[str], names: list[str]) -> None:
    def text(value: Any) -> Any:
        """Prefix text that a spreadsheet would run as a formula."""
        if value is None or type(value) in (int, float):
            return value
        value = as_typed(value)
        return (
            f"'{value}"
            if value.lstrip().startswith(("=", "+", "-", "@")) or value[:1] in ("\t", "\r")
            else value
        )

    parts = ("mean", "deviation", "error")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    columns = [f"{name}_{part}" for name in names for part in parts]
    writer.writerow(map(text, ["runs", *keys, "count", "status", "ties_with", *columns]))
    for record in records:
        metrics = [record["figures"].get(name, {}).get(part) for name in names for part in parts]
        about = [record["count"], record["status"], " ".join(map(str, record["ties_with"]))]
        writer.writerow(
            map(text, [" ".join(record["runs"]), *record["settings"].values(), *about, *metrics])
        )


def _setting(value: Any) -> str:
    """Format a config value without rounding it."""
    return (
        "-" if value is None else as_typed(value).removesuffix(".0" if type(value) is float else "")
    )


def _spans(numbers: list[int]) -> str:
    """Format 1, 2, 3, 5 as "1-3,5"."""
    firsts, lasts = ([n for n in numbers if n + step not in numbers] for step in (-1, 1))
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))


def _notes(runs: list[Run], records: list[dict[str, Any]], criterion: str | None) -> Iterator[str]:
    finished = [run for run in runs if run.summary["status"] == "finished"]
    if criterion is None:
        advice = RESUME if finished else "None has finished."
        yield f"No run has quality metrics, so this order means nothing. {advice}"
    for run in finished:
        scored, done = run.summary.get("quality_iteration"), run.summary["iteration"]
        if run.summary.get("collapsed"):
            yield f"{run.folder.path} has collapsed. Try a lower train.lr; its log has the sign."
        if criterion and criterion not in run.quality:
            yield f"{run.folder.path} has no {criterion if run.quality else 'metrics'}. {RESUME}"
        elif criterion and scored != done:
            yield f"{run.folder.path} was last scored at iteration {scored} of {done}. {RESUME}"
    if not ranking.comparable(runs):
        yield (
            "These runs differ in data, log.evaluate_samples or log.feature_model, "
            "so their metrics do not compare."
        )
    if any(record["ties_with"] for record in records):
        yield f"ties_with: the rows that cannot be told apart from this one by {criterion}."
