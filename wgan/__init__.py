"""WGAN-GP, the same experiment on any number of devices. `load` is the public Python API."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgan.errors import UserError

if TYPE_CHECKING:
    from os import PathLike

    from wgan.model import Model

__all__ = ["UserError", "load"]


def load(run: str | PathLike[str], *, trust: bool = False) -> Model:
    """The trained generator of a run folder or a checkpoint file, on the CPU.

    A generator class from outside this package is imported only with `trust=True`.
    """
    from wgan.model import open_model  # torch takes seconds to import, and `--help` needs none

    return open_model(run, trust)
