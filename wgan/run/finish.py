"""A resume with no iterations left. What follows the last checkpoint may still be to do."""

from wgan import UserError
from wgan.checks import health
from wgan.config import Config, parse, to_dict
from wgan.config.compose import key_of
from wgan.data.load import load_data
from wgan.metrics.evaluator import Evaluator, Unavailable
from wgan.parallel.devices import one_device
from wgan.run import evaluation
from wgan.run.checkpoint import Checkpoint, data_info
from wgan.run.folder import Summary
from wgan.run.resume import RunPaths
from wgan.saved import model_of
from wgan.system import console
from wgan.system.process import configure


def finish(
    config: Config, overrides: tuple[str, ...], paths: RunPaths, saved: Checkpoint
) -> Summary:
    done, folder = saved["iteration"], paths.folder
    if done > config.train.iterations:
        raise UserError(
            f"train.iterations is {config.train.iterations}, but the run has done {done} already. "
            "Give a larger number to extend it."
        )
    summary = saved["summary"] | {"status": "finished"}
    was_cut = saved["summary"]["status"] != "finished"  # to a checkpoint that it has
    if not was_cut:
        console.out.info(
            f"The run has already finished its {done} iterations. "
            "Raise train.iterations to extend it."
        )
    if not (paths.continues or paths.parent or was_cut):
        return summary
    try:
        told = folder.read_summary() or {}
    except ValueError:
        told = {}
        console.out.info(
            f"WARNING: {folder.summary_file} is damaged; the checkpoint's summary replaces it."
        )
    if told.get("quality_iteration") == done:  # older checkpoints lack the figures of other data
        summary.update(quality=told.get("quality", {}), quality_iteration=done)

    unscored = config.log.evaluate_every and not evaluation.is_scored(summary)
    quality = _extract(config, paths, saved, summary) if unscored or was_cut else {}
    has = summary["quality"] if summary.get("quality_iteration") == done else {}
    # It may tell of an extension that failed, and so may the config and the curves.
    is_current = (told.get("status"), told.get("iteration")) == ("finished", done)
    if is_current and quality.keys() <= has.keys():
        return summary

    # How the figures were made is kept with them. No other override has had an effect.
    used = parse(saved["config"])
    used = used.replace(log=config.log, train=used.train.replace(iterations=done))
    applied = tuple(o for o in overrides if key_of(o).startswith(("log.", "train.iterations")))
    events = folder.begin(used, applied, done, paths.parent)

    def say(line: str) -> None:
        console.out.info(line)
        folder.log(line)

    if quality:
        evaluation.record(quality, summary, events, say)
    folder.save(saved | {"config": to_dict(used), "summary": summary}, used.checkpoint.keep)
    folder.write_summary(summary)
    say(f"Finished {done} iterations: {folder.path}")
    return summary


def _extract(
    config: Config, paths: RunPaths, saved: Checkpoint, summary: Summary
) -> dict[str, float]:
    """The run is whole without its figures, so whatever is missing for them is no error."""
    try:
        device = one_device(config.device)
        configure(device, config.threads)
        model = model_of(saved, paths.source or paths.folder.last, trust=True).to(device)
        data = load_data(config.data, model.data)
        if data.info.fingerprint != data_info(saved).fingerprint:
            raise Unavailable(
                f"the run was trained on other images than {data.info.description}. "
                "Point data.root at the same images"
            )
        if sign := health.collapse(model, data):
            summary["collapsed"] = True
            console.out.info(health.collapse_warning(sign, config))
        if not config.log.evaluate_every:
            return {}
        evaluator = Evaluator(data, config.log, config.model.conditional, device)
    except (Unavailable, UserError) as cause:
        console.out.info(f"Quality is not measured: {str(cause).rstrip('.')}.")
        return {}
    quality = evaluator.score(model, final=True)
    if evaluator.missing:
        console.out.info(evaluator.missing)
    return quality
