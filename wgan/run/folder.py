"""The run folder: who may write to it, and the config that it keeps."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os.path import lexists
from pathlib import Path
from tempfile import TemporaryFile

import yaml
from filelock import FileLock, Timeout

from wgan.config import Config, to_dict
from wgan.errors import UserError
from wgan.files import replace, writing

SIGNS_OF_A_RUN = ("checkpoints/*.pt", "summary.json", "train.log", ".hydra/config.yaml")
REPLACED = ("summary.json", ".hydra/config.yaml", ".hydra/overrides.yaml", "checkpoints/best.pt")


@contextmanager
def claim(folder: Path, key: str) -> Iterator[None]:
    """Hold the folder for one live run. The system frees the lock however the process ends."""
    lock = FileLock(folder / ".lock")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=2)  # workers of a killed run take a moment to go
        except Timeout:
            raise UserError(
                f"another run is using {folder} right now. Stop it, or choose another {key}."
            ) from None
    try:
        yield
    finally:
        lock.release()


def holds_run(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in SIGNS_OF_A_RUN)


def require_usable(folder: Path, config: Config) -> None:
    """A start cuts the curves of earlier ones, so what would stop it has to be found before."""
    pictures = [folder / "samples"] if config.log.sample_every else []
    for path in filter(lexists, [folder, folder / ".hydra", folder / "checkpoints", *pictures]):
        with writing(path):
            TemporaryFile(dir=path).close()
    if lexists(log := folder / "train.log"):
        with writing(log):
            log.open("ab").close()
    for path in (folder / name for name in REPLACED):
        if lexists(path) and not path.is_file():
            with writing(path):
                path.open("rb").close()  # fails, and so names the cause
    read_overrides(folder)


def write_config(folder: Path, config: Config, overrides: tuple[str, ...]) -> None:
    """Hydra would write these before anyone has checked whose folder it is."""
    earlier = [override for override in read_overrides(folder) if override not in overrides]
    replace(folder / ".hydra" / "config.yaml", as_yaml(config).encode())
    replace(folder / ".hydra" / "overrides.yaml", yaml.safe_dump([*earlier, *overrides]).encode())


def read_overrides(folder: Path) -> list[str]:
    """Those of every start of the run, oldest first."""
    path = folder / ".hydra" / "overrides.yaml"
    with suppress(yaml.YAMLError):
        found = yaml.safe_load(path.read_bytes()) or [] if path.exists() else []
        if isinstance(found, list) and all(isinstance(override, str) for override in found):
            return found
    raise UserError(f"{path} is damaged. Mend it, or remove it: the run opens without it.")


def as_yaml(config: Config) -> str:
    """As a config to start from: how this start came about is no part of it."""
    values = to_dict(config) | {"resume": None, "trust": False}
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)
