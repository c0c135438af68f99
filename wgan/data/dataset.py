"""A set of images, and the facts about it that a checkpoint keeps."""

from dataclasses import dataclass, replace

import numpy as np

from wgan.config.findings import DataResult
from wgan.config.schema import sides
from wgan.data.plan import Plan
from wgan.data.ranges import Ranges

# The version of the conversion from files to pixels. A run keeps its reader, and so its pixels.
# Reader 1 took fewer formats, only the top byte of 16 bits, and no dataset.json.
# Reader 2 rounded to 8 bits with one range for all channels, dropped a TIFF's further bands, and
# found labels only as `labels` in a .npz or `label` in a dict.
READER = 3


@dataclass(frozen=True)
class DataInfo:
    source: str
    description: str
    fingerprint: str  # a hash of pixels and labels, so it survives moving the files
    channels: int
    size: int | tuple[int, int]  # one number where the sides are equal, else height and width
    classes: tuple[str, ...]
    reader: int = READER
    units: Ranges | None = None  # each channel's black and white, unless the data had 8 bits

    @property
    def shape(self) -> tuple[int, int, int]:
        """One image's channels, height and width."""
        return self.channels, *sides(self.size)


@dataclass(frozen=True)
class Dataset:
    """`images` and `held_out` are N×C×H×W, uint8 or uint16, and perhaps memory-mapped."""

    info: DataInfo
    images: np.ndarray
    labels: np.ndarray | None  # int64: each image's position among the classes
    held_out: np.ndarray | None = None
    held_out_labels: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    plan: Plan | None = None  # how the pictures were converted, unless they needed no conversion

    @property
    def findings(self) -> DataResult:
        return replace(self.plan.findings if self.plan else DataResult(), count=len(self.images))


def reader_of(like: DataInfo | None) -> int:
    """Return the reader for a set that must be `like` an earlier one, or for a new set."""
    return like.reader if like else READER
