"""`wgan evaluate`: the quality figures of a run, beside those of real images."""

import json
import sys
from pathlib import Path

import torch

from wgan import checkpoint
from wgan.cli.table import print_table
from wgan.config import parse
from wgan.data import load_data
from wgan.errors import UserError
from wgan.machine import fit_threads
from wgan.model import load_model
from wgan.quality import Judge, Unavailable


def main(run: Path, trust: bool, as_json: bool, data_root: str | None, count: int | None) -> None:
    fit_threads()
    model = load_model(run, trust=trust, consent="--trust")
    config = parse(checkpoint.read(checkpoint.locate(run))["config"])
    if count is not None and count < 10:
        raise UserError(f"--count must be at least 10, not {count}.")
    way_out = "" if data_root else "If the run's data has moved, give --data-root."
    data_root = data_root and str(Path(data_root).expanduser())
    try:
        data = load_data(config.data.replace(root=data_root or config.data.root), model.data)
    except UserError as error:
        raise UserError(f"{error} {way_out}") from None
    if data.info.fingerprint != model.data.fingerprint:
        if data_root is None:
            raise UserError(
                f"the run was trained on other images ({model.data.description}) than those "
                f"found now ({data.info.description}). {way_out}"
            )
        if model.classes and data.info.classes != model.classes:
            raise UserError(f"{data.info.description} has other classes than the run. {way_out}")
        print(f"Note: the run was trained on {model.data.description}.", file=sys.stderr)

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model.to(device)
    log = config.log.replace(evaluate_samples=count or config.log.evaluate_samples)
    try:
        judge = Judge(data, log, config.model.conditional, device)
    except Unavailable as cause:
        raise UserError(f"quality cannot be measured: {cause}.") from None
    figures = judge.score(model)
    if as_json:
        about = {"samples": len(judge.real), "data": data.info.description}
        print(json.dumps(figures | about, indent=2))
        return
    print(f"{len(judge.real):,} samples against {data.info.description}\n")
    names = [name for name in figures if not name.endswith("_real")]
    print_table([("", "samples", "real"), *((n, figures[n], figures[f"{n}_real"]) for n in names)])
