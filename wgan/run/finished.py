"""A resume with no iterations left. What follows the last checkpoint may still be to do."""

import json
from contextlib import closing, suppress
from pathlib import Path

import torch

from wgan import checkpoint
from wgan.checkpoint import Checkpoint
from wgan.config import Config, parse, to_dict
from wgan.config.compose import key_of
from wgan.data import load_data
from wgan.errors import UserError
from wgan.machine import under_torchrun
from wgan.model import load_model
from wgan.parallel.devices import node_devices
from wgan.parallel.world import World
from wgan.quality import Judge, Unavailable, scored_during_training
from wgan.run.console import Console
from wgan.run.events import Events
from wgan.run.folder import holds_run, write_config
from wgan.run.recorder import Summary, record_quality, write_summary
from wgan.run.request import Request
from wgan.run.resuming import grid_warnings


def already_finished(
    request: Request, config: Config, saved: Checkpoint, source: Path, folder: Path, world: World
) -> Summary:
    """Every rank returns rank 0's summary."""
    done = saved["iteration"]
    if done > config.train.iterations:
        raise UserError(
            f"train.iterations is {config.train.iterations}, but the run has done {done} already. "
            "Give a larger number to extend it."
        )
    summary = saved["summary"] | {"status": "finished"}
    if world.rank == 0:
        as_trained = config.replace(data=parse(saved["config"]).data)
        print(
            f"The run has already finished its {done} iterations. "
            "Raise train.iterations to extend it.",
            *grid_warnings(request, as_trained),
            sep="\n",
            flush=True,
        )
        if holds_run(folder):
            _complete(summary, request, config, saved, source, folder, world)
    return world.broadcast(summary, 0)


def _complete(
    summary: Summary,
    request: Request,
    config: Config,
    saved: Checkpoint,
    source: Path,
    folder: Path,
    world: World,
) -> None:
    """Give the summary its final figures, and the run's folder that summary."""
    told, done = _read_summary(folder), saved["iteration"]
    # An unfinished run may be cut to its checkpoint. One that has finished keeps its later end.
    if told["iteration"] > done and "finished" in (told.get("status"), saved["summary"]["status"]):
        print(f"summary.json stays as it is: {told.get('status')} at {told['iteration']}.")
        return
    if told.get("quality_iteration") == done:  # older checkpoints lack the figures of other data
        summary.update(quality=told.get("quality", {}), quality_iteration=done)
    scored_last = not scored_during_training(checkpoint.data_info(saved))
    due = scored_last and config.log.evaluate_every and summary.get("quality_iteration") != done
    if due and (quality := _score(config, saved, source, world)):
        # How the figures were made is kept with them. No other override has had an effect.
        used = parse(saved["config"]).replace(log=config.log)
        overrides = tuple(o for o in request.overrides if key_of(o).startswith("log."))
        write_config(folder, used, overrides)
        with closing(Console(folder / "train.log", done, done)) as console:
            record_quality(quality, summary, Events(folder), console)
        scored = {"config": to_dict(used), "summary": summary}
        checkpoint.amend(source, done, checkpoint.encode(saved | scored))
    if any(told.get(k) != summary.get(k) for k in ("status", "iteration", "quality_iteration")):
        write_summary(folder, summary)


def _read_summary(folder: Path) -> Summary:
    path = folder / "summary.json"
    if path.exists():  # or the run was killed
        with suppress(ValueError):
            told = json.loads(path.read_bytes())
            if isinstance(told, dict) and isinstance(told.get("iteration"), int):
                return told
        print(f"WARNING: {path} is damaged; the checkpoint's summary replaces it.")
    return {"iteration": 0}


def _score(config: Config, saved: Checkpoint, source: Path, world: World) -> dict[str, float]:
    """The run is whole without its figures, so whatever is missing for them is no error."""
    try:
        model = load_model(source, trust=True)
        data = load_data(config.data, model.data)
        if data.info.fingerprint != model.data.fingerprint:
            raise Unavailable(
                f"the run was trained on other images than {data.info.description}. "
                "Point data.root at the same images"
            )
        device = node_devices(config, world.local_size if under_torchrun() else None)[0]
        judge = Judge(data, config.log, config.model.conditional, device)
    except (Unavailable, UserError) as cause:
        print(f"Quality is not measured: {str(cause).rstrip('.')}.")
        return {}
    torch.set_num_threads(config.threads or torch.get_num_threads())
    model.to(device)
    return judge.score(model)
