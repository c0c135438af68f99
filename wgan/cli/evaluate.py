"""`wgan evaluate`: a run's quality metrics, beside those of real images."""

import json
from pathlib import Path

from wgan import UserError
from wgan.cli.table import as_text, number_text
from wgan.config import classes, schema
from wgan.config.schema import PHOTO_CHANNELS
from wgan.data.dataset import Dataset
from wgan.data.load import HeldOutError, load_data
from wgan.metrics import fid as inception
from wgan.metrics.copying import Matches
from wgan.metrics.evaluator import Evaluator, Unavailable
from wgan.model import Model
from wgan.run.pictures import pairs, to_png
from wgan.saved import open_model
from wgan.system import console, files
from wgan.system.process import choose_products, configure_for_use

MAX_SAMPLES = 10**6
PAIRS = 36


def main(
    run: Path,
    trust: bool,
    device: str,
    as_json: bool,
    data_root: str | None,
    test_root: str | None,
    count: int | None,
    fid: bool,
    fid_weights: Path | None,
    nearest: Path | None,
) -> None:
    if nearest and nearest.suffix.lower() != ".png":
        raise UserError(f"--nearest must end in .png: {nearest}")
    if count is not None and not 10 <= count <= MAX_SAMPLES:
        raise UserError(f"--count must be at least 10 and at most {MAX_SAMPLES:,}, not {count}.")
    configure_for_use()
    model, saved = open_model(run, trust, device, "--trust")
    choose_products(model.weight.device)
    source = schema.DataConfig.model_validate(saved["config"]["data"])
    if not trust:
        classes.require_trust(classes.targets_of("data", saved["config"]["data"]), run, "--trust")
    if test_root is not None:
        source = source.replace(test_root=str(Path(test_root).expanduser()) if test_root else None)
    data = _data(model, source, data_root)
    log = schema.LogConfig.model_validate(saved["config"]["log"], extra="ignore")
    standard = {}
    if (fid or fid_weights) and data.info.channels not in PHOTO_CHANNELS:
        console.err.info("There is no FID, since Inception takes only grey or colour images.")
    elif fid or fid_weights:
        standard = inception.fid_and_kid(model, data, count or inception.SAMPLES, fid_weights)
    try:
        log = log.replace(evaluate_samples=count or log.evaluate_samples)
        flip = "flip" in saved["config"]["train"].get("augment", ())
        evaluator = Evaluator(data, log, bool(model.classes), flip, model.weight.device)
    except Unavailable as cause:
        raise UserError(f"quality cannot be measured: {cause}.") from None
    if nearest:
        _draw_nearest(nearest, evaluator.match(evaluator.samples(model)))
    metrics = evaluator.score(model, final=True)
    if evaluator.missing:
        console.err.info(evaluator.missing)

    if as_json:
        about = {"samples": evaluator.count, "data": data.info.description}
        print(json.dumps(metrics | standard | about, indent=2))
        return
    print(f"{evaluator.count:,} samples against {data.info.description}\n")
    texts = {name: number_text(value) for name, value in metrics.items()}
    names = [name for name in evaluator.names if name in metrics]
    rows = [(n, texts[n], texts[f"{n}_real"], texts.get(f"{n}_error", "")) for n in names]
    print(as_text([("", "samples", "real", "standard error"), *rows]))
    if standard:
        print(
            "\nFID {fid:.2f}, KID {kid:.5f} ± {kid_deviation:.5f} "
            "({fid_samples:,} samples, {fid_real_images:,} training images)".format(**standard)
        )


def _draw_nearest(path: Path, matches: Matches) -> None:
    closest = matches.distances.argsort(stable=True)[:PAIRS]
    files.replace(path, to_png(pairs(matches.samples[closest], matches.nearest[closest])))
    console.err.info(
        f"Wrote {path}: the closest {len(closest)} of {len(matches.samples)} samples, "
        "each to the left of its nearest training image."
    )


def _data(model: Model, source: schema.DataConfig, root: str | None) -> Dataset:
    advice = "" if root else "If the run's data has moved, give --data-root."
    try:
        data = load_data(
            source.replace(root=str(Path(root).expanduser())) if root else source, model.data
        )
    except UserError as error:
        if isinstance(error, HeldOutError):
            advice = "Here that key is --test-root PATH, or --test-root '' for none."
        raise UserError(f"{error} {advice}") from None
    if data.info.fingerprint != model.data.fingerprint:
        if root is None:
            raise UserError(
                f"the run was trained on other images ({model.data.description}) than those "
                f"found now ({data.info.description}). {advice}"
            )
        if data.info.shape != model.data.shape:
            raise UserError(f"{data.info.description} has other channels than the run.")
        if model.classes and data.info.classes != model.classes:
            raise UserError(f"{data.info.description} has other classes than the run.")
        console.err.info(f"Note: the run was trained on {model.data.description}.")
    return data
