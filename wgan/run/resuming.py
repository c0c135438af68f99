"""What `resume` means for a start: its folder, the state that it goes on from, and its config."""

from pathlib import Path

from wgan import checkpoint
from wgan.checkpoint import Checkpoint
from wgan.classes import require_trust, targets
from wgan.config import Config, parse, to_dict
from wgan.config.resume import RECIPE, absolute, kept_values, resumed_config
from wgan.config.validate import filled_in
from wgan.errors import UserError
from wgan.parallel.world import World
from wgan.run.folder import holds_run
from wgan.run.request import Request


def places(request: Request) -> tuple[Path, Path | None]:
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


def saved_state(
    request: Request, folder: Path, source: Path | None, world: World
) -> Checkpoint | None:
    """The newest checkpoint on any node, since a restart may have moved rank 0."""
    continues = source is not None and source.parent.resolve() == (folder / "checkpoints").resolve()
    if world.rank == 0 and holds_run(folder) and not continues:
        raise UserError(
            f"{folder} already holds a run. To go on with it add resume=auto, "
            f"or choose another {request.folder_key}."
        )
    if source is None:
        return None
    # A dead link, or other checkpoints without a last.pt, are no fresh start: `read` says so.
    here = world.local_rank == 0 and (
        source.exists() or source.is_symlink() or any(source.parent.glob("[0-9]*.pt"))
    )
    saved = checkpoint.read(source) if here else None
    iterations = world.gather(saved["iteration"] if saved else -1)
    if max(iterations) < 0:
        return None if request.resume == "auto" else checkpoint.read(source)
    newest = iterations.index(max(iterations))
    if world.size == 1:
        return saved
    content = checkpoint.encode(saved) if saved and world.rank == newest else b""
    return checkpoint.decode(world.broadcast(content, newest))


def config_for(
    request: Request, saved: Checkpoint | None, source: Path | None
) -> tuple[Config, list[str]]:
    if saved is None or source is None:
        config = parse(request.values)
        notes = [
            f"The config lacks {key}, so it is {value} as in older runs, and not the default."
            for key, value in filled_in(request.values).items()
        ]
        if request.resume == "auto" and not request.folder_is_named:
            notes += ["WARNING: resume=auto needs a fixed hydra.run.dir to find this run again."]
    else:
        config, changes = _resumed(request, saved)
        notes = [f"Resuming at iteration {saved['iteration']}", *changes.values()]
        notes += grid_warnings(request, config)
        named = targets(to_dict(config))
        if not config.trust:  # naming a class on the command line is consent too
            unnamed = {key: target for key, target in named.items() if key not in request.chosen}
            require_trust(unnamed, source, "trust=true")
    return config.replace(data=config.data.replace(root=absolute(config.data.root))), notes


def _resumed(request: Request, saved: Checkpoint) -> tuple[Config, dict[str, str]]:
    """A sweep that is run again may make its trials longer, and not turn them into others."""
    if not request.continues_grid:
        return resumed_config(to_dict(parse(saved["config"])), request.values, request.chosen)
    way_out = (
        "Trials are numbered by their place in the grid, so give a changed grid a new "
        f"hydra.sweep.dir. Or remove {request.folder} to train that trial anew."
    )
    config, changes = resumed_config(
        to_dict(parse(saved["config"])), request.values, request.chosen, way_out
    )
    settings = [
        change
        for key, change in changes.items()
        if key.startswith(RECIPE) and key != "train.iterations"
    ]
    if settings:
        raise UserError(f"{request.folder} holds another trial: {'; '.join(settings)}. {way_out}")
    return config, changes


def grid_warnings(request: Request, config: Config) -> list[str]:
    """An override that is left out, or a default that has changed, reaches only the new trials."""
    kept = kept_values(config, request.values) if request.continues_grid else []
    if not kept:
        return []
    return [
        f"WARNING: {request.folder} keeps its saved config, unlike any trial that this command "
        f"starts anew: {'; '.join(kept)}. For a grid of like trials, add the overrides that give "
        "the saved values, and remove the folders of trials that began without them."
    ]
