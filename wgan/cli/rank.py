"""`wgan rank`: the runs of a sweep, best first, with a row for each setting."""

import csv
import json
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wgan import UserError
from wgan.cli import rank_table
from wgan.cli.table import FORMATS
from wgan.config.values import as_typed
from wgan.run.files import RunFiles
from wgan.sweep import ranking, settings
from wgan.sweep.ranking import Row, Run
from wgan.system import console

RESUME = "A resume scores a finished run, if log.evaluate_every is above 0."


def main(sweeps: list[Path], form: str, everything: bool) -> None:
    runs = ranking.read(_runs_below(sweeps))
    rows, criterion = ranking.rows(runs), ranking.criterion(runs)
    names = [name for run in runs for name in run.quality if not name.endswith("_error")]
    names = list(dict.fromkeys([criterion, *names])) if criterion else []
    if form in FORMATS:
        build = rank_table.full if everything else rank_table.short
        print(FORMATS[form](*build(rows, names)))
    else:
        typed = [key for run in runs for key in run.typed]
        keys = settings.varied([run.settings for run in runs], typed)
        ties = ranking.ties(rows, criterion)
        records = [_record(row, tied, keys, names) for row, tied in zip(rows, ties, strict=True)]
        if form == "json":
            print(json.dumps(records, indent=2, default=str))
        else:
            _print_csv(records, keys, names)
    for note in _notes(runs, rows, criterion):
        note = textwrap.fill(note, rank_table.WIDTH, break_long_words=False, break_on_hyphens=False)
        print(f"\n{note}", file=sys.stdout if form == "text" else sys.stderr)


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


def _record(row: Row, ties: list[int], keys: list[str], names: list[str]) -> dict[str, Any]:
    return {
        "settings": {key: row.runs[0].settings.get(key) for key in keys},
        "runs": [str(run.folder.path) for run in row.runs],
        "seeds": row.seeds,
        "count": len(row.runs),
        "status": row.status,
        "figures": {name: found._asdict() for name in names if (found := row.metric(name))},
        "ties_with": ties,
    }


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


def _notes(runs: list[Run], rows: list[Row], criterion: str | None) -> Iterator[str]:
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
            "These runs' metrics do not compare: "
            "their data, log.evaluate_samples or log.feature_model differ."
        )
    figures = [row.metric(criterion) for row in rows] if criterion else []
    if rows[1:] and any(figure and figure.deviation is None for figure in figures):
        yield "With one seed, ± leaves out the variation between runs, which is often larger."
