"""A set of images in memory, and the facts about it that a checkpoint keeps."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class DataInfo:
    source: str
    description: str
    fingerprint: str  # of pixels and labels, so that it survives a move to another folder
    channels: int
    size: int | tuple[int, int]  # one number where the sides are equal, else height and width
    classes: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one image: channels, height, width."""
        height, width = (self.size, self.size) if isinstance(self.size, int) else self.size
        return self.channels, height, width


@dataclass(frozen=True)
class Dataset:
    """`images` and `held_out` are uint8, N×C×H×W, perhaps memory-mapped; `labels` are int64, N."""

    info: DataInfo
    images: np.ndarray
    labels: np.ndarray | None
    held_out: np.ndarray | None = None
    held_out_labels: np.ndarray | None = None
    notes: tuple[str, ...] = ()
