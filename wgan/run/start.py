"""From a request to a running job: the checks that all ranks make, then the workers."""

from contextlib import nullcontext
from typing import Any

from wgan import checkpoint
from wgan.checkpoint import Checkpoint
from wgan.config import Config, flatten, to_dict
from wgan.data import Dataset, load_data
from wgan.errors import UserError
from wgan.machine import fit_threads, under_torchrun
from wgan.parallel.devices import check_batch, node_devices
from wgan.parallel.launch import launch
from wgan.parallel.world import World, join
from wgan.prepare import prepare
from wgan.run import resuming
from wgan.run.finished import already_finished
from wgan.run.folder import claim, require_usable
from wgan.run.job import Job
from wgan.run.loop import train
from wgan.run.recorder import Summary
from wgan.run.request import Request

# These may differ between the nodes of one job.
LOCAL_KEYS = (
    "data.root",
    "data.download",
    "log.feature_model",
    "parallel.devices",
    "threads",
    "resume",
    "trust",
)


def start(request: Request) -> Summary:
    fit_threads()  # for the checks: training sets its own count
    world = _world(request)
    folder, source = resuming.places(request)
    with claim(folder, request.folder_key) if world.rank == 0 else nullcontext():
        saved = resuming.saved_state(request, folder, source, world)
        config, notes = resuming.config_for(request, saved, source)
        _require_same(world, "configs", flatten(to_dict(config)))
        if saved and source and saved["iteration"] >= config.train.iterations:
            return already_finished(request, config, saved, source, folder, world)

        if world.rank == 0:
            require_usable(folder, config)
        devices = node_devices(config, world.local_size if under_torchrun() else None)
        _require_same(world, "devices", {"device": devices[0].type})
        check_batch(config, world.size if under_torchrun() else len(devices))
        data = _data(config, saved, world)
        prepared = prepare(config, data.info, request.chosen, saved)
        job = Job(
            prepared.config,
            folder,
            data.info,
            checkpoint.encode(saved) if saved else None,
            (*notes, *data.notes, *prepared.notes),
            request.overrides,
            request.resume_command(folder, under_torchrun()),
        )
        if config.parallel.name == "ddp" and not under_torchrun():
            del data, saved  # the workers load their own
            return launch(len(devices), train, job)
        return train(world, job, data)


def _world(request: Request) -> World:
    if not under_torchrun():
        return World()
    world, mode = join(), request.values["parallel"]["name"]
    if world.size > 1 and mode != "ddp":
        raise UserError(
            f"torchrun started {world.size} workers, but with parallel={mode} each would train "
            "alone. Add parallel=ddp, or start without torchrun."
        )
    return world


def _data(config: Config, saved: Checkpoint | None, world: World) -> Dataset:
    before = checkpoint.data_info(saved) if saved else None
    # One worker of each node goes first, so that the others find its download or its fallback.
    data = load_data(config.data, before) if world.local_rank == 0 else None
    first = world.gather(data.info if data else None)[world.rank - world.local_rank]
    data = data or load_data(config.data, first)
    about = {"data.root": (data.info.fingerprint[:12], len(data.images))}
    _require_same(world, "data (checksum, images)", about, ignored=())
    if before and data.info.fingerprint != before.fingerprint:
        raise UserError(
            f"data.root: the run was trained on other images ({before.description}) than these "
            f"({data.info.description}), so this would be another experiment. Point data.root at "
            "the same images, or start a new run."
        )
    return data


def _require_same(
    world: World, what: str, mine: dict[str, Any], ignored: tuple[str, ...] = LOCAL_KEYS
) -> None:
    first, *others = world.gather(mine)
    for rank, theirs in enumerate(others, 1):
        for key in sorted((first.keys() | theirs.keys()) - set(ignored)):
            if first.get(key) != theirs.get(key):
                raise UserError(
                    f"the ranks' {what} differ: {key} gives {first.get(key)} on rank 0 and "
                    f"{theirs.get(key)} on rank {rank}. Start every node with the same."
                )
