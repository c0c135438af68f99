"""WGAN-GP, the same experiment on any number of devices. `load` is the public Python API."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgan.errors import UserError

if TYPE_CHECKING:
    from os import PathLike

    from wgan.model import Model

__all__ = ["UserError", "load"]


def load(run: str | PathLike[str], *, trust: bool = False, device: str = "cpu") -> Model:
    """The trained model of a run folder or a checkpoint file.

    A class from outside this package is imported only with `trust=True`.
    """
    from wgan.model import load_model  # torch takes seconds to import, and `--help` needs none

    return load_model(run, trust=trust, device=device)
