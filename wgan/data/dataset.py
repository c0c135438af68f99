"""A set of images, and the facts about it that a checkpoint keeps."""

from dataclasses import dataclass

import numpy as np

# The version of the conversion from files to pixels. A run keeps its reader, and so its pixels.
# Reader 1 took fewer formats, only the top byte of 16 bits, and no dataset.json.
READER = 2


@dataclass(frozen=True)
class DataInfo:
    source: str
    description: str
    fingerprint: str  # a hash of pixels and labels, so it survives moving the files
    channels: int
    size: int | tuple[int, int]  # one number where the sides are equal, else height and width
    classes: tuple[str, ...]
    reader: int = READER

    @property
    def shape(self) -> tuple[int, int, int]:
        """One image's channels, height and width."""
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
    range: tuple[float, float] | None = None  # the `data.range` that gives these pixels
