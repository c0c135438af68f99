"""WGAN-GP, the same experiment on any number of devices. docs/python.md describes this API.

Imports happen on first use, because torch takes seconds to load and `--help` does not need it.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from os import PathLike

    import torch

    from wgan.losses import Loss
    from wgan.model import Model

__all__ = ["Loss", "UserError", "load", "train"]
__version__ = "0.2.0"


class UserError(Exception):
    """An error that the user can correct. Its message names the cause and what to do."""


def train(*overrides: str) -> Model:
    """Train one run with the overrides of `train.py`, and return its model, on the CPU."""
    from wgan.api import train

    return train(overrides)


def load(
    run: str | PathLike[str], *, trust: bool = False, device: str | torch.device = "cpu"
) -> Model:
    """Load the model of a run folder, of a checkpoint file, or of a sweep's best run.

    A class from outside this package is imported only with `trust=True`.
    """
    from wgan.saved import open_model

    return open_model(run, trust, str(device), "trust=True")[0]


def __getattr__(name: str) -> Any:
    if name == "Loss":
        from wgan.losses import Loss

        return Loss
    if name in ("losses", "networks"):
        return importlib.import_module(f"wgan.{name}")
    raise AttributeError(f"module 'wgan' has no attribute {name!r}")
