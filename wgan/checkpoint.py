"""Checkpoint files: plain tensors and dicts, written whole or not at all.

docs/checkpoints.md describes the format. Whatever changes it adds a migration. A new config key
does not change it: the schema has a value for configs that lack the key.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from wgan.data import DataInfo
from wgan.errors import UserError
from wgan.files import in_the_way, replace, writing

FORMAT = 4
DICTS = ("config", "data", "generator", "critic", "averaged_generator", "optimizers", "summary")

Checkpoint = dict[str, Any]


def encode(state: dict[str, Any]) -> bytes:
    content = io.BytesIO()
    torch.save({"format": FORMAT, **portable(state)}, content)
    return content.getvalue()


def decode(content: bytes) -> Checkpoint:
    """Raises ValueError, with what is wrong in words that can follow the file's name."""
    try:
        damaged = zipfile.ZipFile(io.BytesIO(content)).testzip()  # torch.load checks no CRC
    except Exception:
        raise ValueError("is truncated, or is not a checkpoint") from None
    if damaged:
        raise ValueError("is damaged: a checksum inside it fails")
    try:
        checkpoint = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception:
        raise ValueError("is not a wgan checkpoint: it holds more than plain tensors") from None
    if not isinstance(checkpoint, dict) or type(checkpoint.get("format")) is not int:
        raise ValueError("is not a wgan checkpoint")
    if checkpoint["format"] > FORMAT:
        raise ValueError(
            f"has format {checkpoint['format']}, from a newer wgan; this one reads up to "
            f"{FORMAT}, so upgrade it"
        )
    for key, kind in {"iteration": int, **dict.fromkeys(DICTS, dict)}.items():
        if not isinstance(checkpoint.get(key), kind):
            raise ValueError(f"is not a whole wgan checkpoint: it has no {key}")
    try:
        for version in range(checkpoint["format"], FORMAT):
            MIGRATIONS[version](checkpoint)
        data_info(checkpoint)
    except (KeyError, TypeError) as error:
        raise ValueError(f"is not a whole wgan checkpoint ({error})") from None
    return checkpoint | {"format": FORMAT}


def _from_1(checkpoint: Checkpoint) -> None:
    checkpoint["config"]["train"] |= {"generator_lr_factor": 1.0, "average_span": 0.1}


def _from_2(checkpoint: Checkpoint) -> None:
    checkpoint["config"]["train"] |= {"settle": 0.0}


def _from_3(checkpoint: Checkpoint) -> None:
    """No run had slices, and weights that a first pass missed had no place in the optimiser."""
    checkpoint["sliced"] = False
    for optimizer in checkpoint["optimizers"].values():
        optimizer["skips_unreached"] = True


# Each turns a checkpoint of that format into one of the next, in place.
MIGRATIONS = {1: _from_1, 2: _from_2, 3: _from_3}


def data_info(checkpoint: Checkpoint) -> DataInfo:
    return DataInfo(**checkpoint["data"])


def locate(run: Path) -> Path:
    """A run folder means its last.pt."""
    return run / "checkpoints" / "last.pt" if run.is_dir() else run


def has_own_name(path: Path) -> bool:
    """Whether a run would call a checkpoint that."""
    return re.fullmatch(r"(last|best|[0-9]{7,})\.pt", path.name) is not None


def read(path: Path) -> Checkpoint:
    try:
        return decode(path.read_bytes())
    except FileNotFoundError as error:
        if told := in_the_way(error):
            raise UserError(f"{told}.") from None
        problem = "does not exist"
    except OSError as error:
        problem = f"cannot be read ({error.strerror})"
    except ValueError as error:
        problem = str(error)
    raise UserError(f"{path} {problem}. {_way_out(path.parent)}.")


def save(folder: Path, iteration: int, content: bytes, keep: int) -> None:
    """Write last.pt and a numbered copy, then drop all but the newest `keep` of those."""
    replace(folder / "last.pt", content)
    if keep:
        replace(folder / f"{iteration:07d}.pt", content)
    # Later ones are from before the user went back to an older checkpoint: left until passed.
    earlier = [path for path in _numbered(folder) if int(path.stem) <= iteration]
    with writing(folder):
        # A kill during a save leaves a partial file.
        for path in [*earlier[keep:], *folder.glob(".*.partial")]:
            path.unlink()


def amend(path: Path, iteration: int, content: bytes) -> None:
    """Replace a checkpoint, and the copy that `save` made of it if that is still the same."""
    before = path.read_bytes()
    for copy in {path.with_name("last.pt"), path.with_name(f"{iteration:07d}.pt")} - {path}:
        if copy.is_file() and copy.read_bytes() == before:
            replace(copy, content)
    replace(path, content)


def portable(value: Any) -> Any:
    """Nested dicts with each tensor on the CPU, in the standard memory format."""
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    if isinstance(value, dict):
        return {key: portable(item) for key, item in value.items()}
    return value


def tensors(value: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Each tensor of nested dicts, with its dotted name."""
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from tensors(item, f"{name}.{key}" if name else str(key))


def _numbered(folder: Path) -> list[Path]:
    """Newest first."""
    paths = [path for path in folder.glob("[0-9]*.pt") if has_own_name(path)]
    return sorted(paths, key=lambda path: -int(path.stem))


def _way_out(folder: Path) -> str:
    if good := _newest_good(folder):
        return f"The newest good checkpoint is {good}"
    run = folder.parent
    if folder.name == "checkpoints" and not any(folder.glob("*.pt")):
        if (run / "train.log").exists():
            return f"The run has saved no checkpoint; {run / 'train.log'} shows how far it got"
        if any(run.glob("*/train.log")):
            return f"Give one of the runs in {run}, which `wgan rank` lists"
    return "Give a run folder or a checkpoint"


def _newest_good(folder: Path) -> Path | None:
    # By time, since a run that went back to an older checkpoint has left higher numbers behind.
    numbered = sorted(_numbered(folder), key=lambda path: -path.stat().st_mtime_ns)
    for path in [folder / "last.pt", *numbered, folder / "best.pt"]:
        try:
            decode(path.read_bytes())
        except (OSError, ValueError):
            continue
        return path
    return None
