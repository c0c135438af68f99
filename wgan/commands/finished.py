"""A resume with no iterations left. It makes up what follows the last checkpoint, if need be."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch

from wgan import checkpoint
from wgan.checkpoint import Checkpoint
from wgan.commands.overrides import key_of
from wgan.commands.request import Request
from wgan.commands.resuming import grid_warnings
from wgan.config import Config, parse
from wgan.data import load_data
from wgan.errors import UserError
from wgan.machine import under_torchrun
from wgan.model import model_of
from wgan.parallel.layout import node_devices
from wgan.parallel.world import World
from wgan.quality import Judge, Unavailable, scored_during_training
from wgan.run.console import Console
from wgan.run.events import Events
from wgan.run.folder import holds_run, write_config
from wgan.run.recorder import Summary, record_quality, write_summary


def already_finished(
    request: Request, config: Config, saved: Checkpoint, folder: Path, world: World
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
        as_trained = replace(config, data=parse(saved["config"]).data)
        print(
            f"The run has already finished its {done} iterations. "
            "Raise train.iterations to extend it.",
            *grid_warnings(request, as_trained),
            sep="\n",
            flush=True,
        )
        told = _read_summary(folder)
        if holds_run(folder) and not _went_further(told, saved["summary"]):
            if told.get("quality_iteration") == done:
                summary.update(quality=told["quality"], quality_iteration=done)
            elif config.log.evaluate_every and not scored_during_training(
                checkpoint.data_info(saved)
            ):
                _score(request, config, saved, folder, world, summary)
            if summary != told:
                write_summary(folder, summary)
    return world.broadcast(summary, 0)


def _read_summary(folder: Path) -> Summary:
    path = folder / "summary.json"
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:  # the run was killed
        return {}
    except (ValueError, TypeError):
        print(f"WARNING: {path} is damaged; the checkpoint's summary replaces it.")
        return {}


def _went_further(told: Summary, saved: Summary) -> bool:
    """Whether summary.json is of a later end. An unfinished run may be cut to its checkpoint."""
    later = told.get("iteration", 0) > saved["iteration"]
    return bool(later and "finished" in (told.get("status"), saved["status"]))


def _score(
    request: Request,
    config: Config,
    saved: Checkpoint,
    folder: Path,
    world: World,
    summary: Summary,
) -> None:
    """The run is whole without its figures, so whatever is missing for them is no error."""
    try:
        model = model_of(saved, folder)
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
        return
    torch.set_num_threads(config.threads or torch.get_num_threads())
    model.network.to(device)
    quality = judge.score(model)
    # `wgan rank` reads there how the figures were made. No other override has had an effect.
    used = tuple(o for o in request.overrides if key_of(o).startswith("log."))
    write_config(folder, replace(model.config, log=config.log), used)
    with closing(Console(folder / "train.log", saved["iteration"], saved["iteration"])) as console:
        record_quality(quality, summary, Events(folder), console)
