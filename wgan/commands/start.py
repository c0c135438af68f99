"""From a request to a running job: the folder, the saved state, the checks, then the workers."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from wgan import checkpoint
from wgan.checkpoint import Checkpoint
from wgan.commands.launch import launch
from wgan.commands.request import Request
from wgan.config import Config, flatten, parse, to_dict
from wgan.config.resume import resumed_config
from wgan.data import DataInfo, Dataset, load_data
from wgan.errors import UserError
from wgan.networks.build import require_trust
from wgan.networks.hazards import find_hazards
from wgan.networks.prepare import ROLES, has_own_network, prepare_networks
from wgan.parallel.compiled import require_compiler
from wgan.parallel.layout import check_batch, node_devices
from wgan.parallel.world import World, join, under_torchrun
from wgan.run.folder import claim, holds_run
from wgan.run.job import Job
from wgan.run.loop import train
from wgan.run.recorder import Summary, write_summary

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
    world = _world(request)
    folder, source = _places(request)
    with claim(folder) if world.rank == 0 else nullcontext():
        saved = _saved_state(request, folder, source, world)
        config, notes = _config(request, saved, source)
        _require_same(world, "configs", flatten(to_dict(config)))
        if saved and saved["iteration"] >= config.train.iterations:
            return _already_finished(config, saved, folder, world)

        devices = node_devices(config, world.local_size if under_torchrun() else None)
        _require_same(world, "devices", {"device": devices[0].type})
        check_batch(config, world.size if under_torchrun() else len(devices))
        if config.compile:
            require_compiler(devices[0])
        data = _data(config, saved, world)
        job = Job(
            config,
            folder,
            data.info,
            checkpoint.encode(saved) if saved else None,
            (*notes, *data.notes, *_network_notes(config, data.info)),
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


def _places(request: Request) -> tuple[Path, Path | None]:
    """The folder to write to, and the checkpoint to go on from."""
    if request.resume is None:
        return request.folder, None
    if request.resume == "auto":
        return request.folder, request.folder / "checkpoints" / "last.pt"
    given = Path(request.resume).expanduser().resolve()
    source, around = checkpoint.locate(given), given.parent.parent
    if request.folder_is_named:
        return request.folder, source
    if given.is_dir():
        return given, source
    # A file that was only put into some folder called checkpoints gets a new run folder.
    in_its_run = checkpoint.has_own_name(given) and (around / ".hydra").is_dir()
    return around if in_its_run and given.parent.name == "checkpoints" else request.folder, source


def _saved_state(
    request: Request, folder: Path, source: Path | None, world: World
) -> Checkpoint | None:
    """The newest checkpoint on any node, since a restart may have moved rank 0."""
    continues = source is not None and source.parent.resolve() == (folder / "checkpoints").resolve()
    if world.rank == 0 and holds_run(folder) and not continues:
        raise UserError(
            f"{folder} already holds a run. To go on with it add resume=auto, "
            "or choose another hydra.run.dir."
        )
    if source is None:
        return None
    # Other checkpoints without a last.pt are no fresh start: `read` then names the newest.
    here = world.local_rank == 0 and (source.exists() or any(source.parent.glob("[0-9]*.pt")))
    saved = checkpoint.read(source) if here else None
    iterations = world.gather(saved["iteration"] if saved else -1)
    if max(iterations) < 0:
        return None if request.resume == "auto" else checkpoint.read(source)
    newest = iterations.index(max(iterations))
    if world.size == 1:
        return saved
    content = checkpoint.encode(saved) if saved and world.rank == newest else b""
    return checkpoint.decode(world.broadcast(content, newest))


def _config(
    request: Request, saved: Checkpoint | None, source: Path | None
) -> tuple[Config, list[str]]:
    if saved is None or source is None:
        config, notes = parse(request.values), []
        if request.resume == "auto" and not request.folder_is_named:
            notes = ["WARNING: resume=auto needs a fixed hydra.run.dir to find this run again."]
    else:
        config, changes = resumed_config(saved["config"], request.values, request.chosen)
        notes = [f"Resuming at iteration {saved['iteration']}", *changes.values()]
        settings = [
            c for key, c in changes.items() if key.startswith(("train.", "loss.", "precision"))
        ]
        if (
            request.sweeping
            and request.resume == "auto"
            and set(settings) - {changes.get("train.iterations")}
        ):
            raise UserError(
                f"{request.folder} holds another trial: {'; '.join(settings)}. Trials are "
                "numbered by their place in the grid, so give a changed grid a new hydra.sweep.dir."
            )
        targets = {f"model.{r}._target_": getattr(config.model, r)["_target_"] for r in ROLES}
        if not config.trust:  # naming a class on the command line is consent too
            unnamed = {key: target for key, target in targets.items() if key not in request.chosen}
            require_trust(unnamed, source, "trust=true")
    if config.data.root is not None:  # so that a resume finds it from any working folder
        root = str(Path(config.data.root).expanduser().resolve())
        config = replace(config, data=replace(config.data, root=root))
    return config, notes


def _already_finished(config: Config, saved: Checkpoint, folder: Path, world: World) -> Summary:
    done = saved["iteration"]
    if done > config.train.iterations:
        raise UserError(
            f"train.iterations is {config.train.iterations}, but the run has done {done} already. "
            "Give a larger number to extend it."
        )
    summary = saved["summary"] | {"status": "finished"}
    if world.rank == 0:
        # It was killed at the very end, or has been cut to the length that it has.
        untold = not (folder / "summary.json").exists() or saved["summary"]["status"] != "finished"
        if holds_run(folder) and untold:
            write_summary(folder, summary)
        print(
            f"The run has already finished its {done} iterations. "
            "Raise train.iterations to extend it."
        )
    return summary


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


def _network_notes(config: Config, data: DataInfo) -> list[str]:
    networks, notes = prepare_networks(config, data)
    hazards = find_hazards(networks, config, data) if has_own_network(config) else []
    warning = "WARNING: the device count can change this run, or stop it: "
    return notes + [warning + hazard for hazard in hazards]
