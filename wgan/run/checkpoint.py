"""The checkpoint format: plain tensors and dicts. docs/internals.md describes it.

Any change to the format needs a migration. A new config key is no such change, because the schema
has a value for configs that lack the key.
"""

import io
import zipfile
from typing import Any

import torch

from wgan.data.dataset import DataInfo
from wgan.system.state_dicts import portable

DICTS = ("config", "data", "generator", "critic", "averaged_generator", "optimizers", "summary")

Checkpoint = dict[str, Any]


def _from_1(checkpoint: Checkpoint) -> None:
    checkpoint["config"]["train"] |= {"generator_lr_factor": 1.0, "average_span": 0.1}


def _from_2(checkpoint: Checkpoint) -> None:
    checkpoint["config"]["train"] |= {"settle": 0.0}


def _from_3(checkpoint: Checkpoint) -> None:
    checkpoint |= {"sliced": False, "loss": {}, "own_files": {}}
    checkpoint["data"]["reader"] = 1
    parallel = checkpoint["config"]["parallel"]
    if parallel["exact"]:
        parallel["micro_batch"] = parallel["micro_batch"] or 16
    for optimizer in checkpoint["optimizers"].values():
        optimizer["skips_unreached"] = True  # see `format_3`


def _from_4(checkpoint: Checkpoint) -> None:
    data, span = checkpoint["data"], checkpoint["config"]["data"].get("range")
    data["units"] = span and (tuple(span),) * data["channels"]


def _from_5(checkpoint: Checkpoint) -> None:
    checkpoint["dealt"] = None  # its draws come from the global generators


# Each migration turns a checkpoint of that format into one of the next, in place.
MIGRATIONS = {1: _from_1, 2: _from_2, 3: _from_3, 4: _from_4, 5: _from_5}
FORMAT = len(MIGRATIONS) + 1


def encode(state: Checkpoint) -> bytes:
    content = io.BytesIO()
    torch.save(portable(state) | {"format": FORMAT}, content)
    return content.getvalue()


def decode(content: bytes) -> Checkpoint:
    """Read and migrate a checkpoint. A ValueError's message completes a sentence about the file."""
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
    return checkpoint


def data_info(checkpoint: Checkpoint) -> DataInfo:
    return DataInfo(**checkpoint["data"])
