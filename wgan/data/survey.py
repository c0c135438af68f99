"""The facts about a set's pictures that decide its channels, its depth and its ranges."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from wgan.data.picture import Picture


class Group(NamedTuple):
    """What is known of all pictures with one kind of values and one number of channels."""

    kind: str
    channels: int
    example: str  # one picture's name
    opaque: int  # the alpha value of an opaque pixel; 0 if no picture has transparency
    count_all: int  # the values, over all channels
    # The rest is not collected for bytes.
    ends: list[list[float]]  # of each channel: see `ends_of`
    count_outside: int  # the values below 0 or above 1


def survey(name: str, picture: Picture) -> Group:
    channels = picture.values.shape[2]
    opaque = 0 if picture.alpha is None else opaque_value(picture.alpha)
    if picture.kind == "bytes":
        return Group("bytes", channels, name, opaque, picture.values.size, [], 0)
    rows = np.ascontiguousarray(picture.values.transpose(2, 0, 1)).reshape(channels, -1)
    ends = ends_of(rows)
    if not all(part is None or np.isfinite(part).all() for part in (ends, picture.alpha)):
        raise ValueError("it holds NaN or infinity, which numpy.nan_to_num can replace")
    outside = int(np.count_nonzero(rows < 0) + np.count_nonzero(rows > 1))
    return Group(picture.kind, channels, name, opaque, rows.size, ends.tolist(), outside)


def opaque_value(alpha: np.ndarray) -> int:
    """Opaque is 1, or fills the 8, 12 or 16 bits that are in use."""
    if alpha.dtype == np.uint8:
        return 255
    return next((value for value in (1, 255, 4095) if alpha.max() <= value), 65535)


def ends_of(rows: np.ndarray) -> np.ndarray:
    """Return each row's lowest two and highest two different values, which show an outlier.

    A row with under four different values repeats some.
    """
    low, high = rows.min(1, keepdims=True), rows.max(1, keepdims=True)
    second_lowest = np.where(rows > low, rows, high).min(1, keepdims=True)
    second_highest = np.where(rows < high, rows, low).max(1, keepdims=True)
    return np.concatenate([low, second_lowest, second_highest, high], 1, dtype=np.float64)


def merged(groups: Iterable[Group]) -> list[Group]:
    """Join the groups that have the same kind and channels."""
    alike: dict[tuple[str, int], list[Group]] = {}
    for group in groups:
        alike.setdefault((group.kind, group.channels), []).append(group)
    return [
        parts[0]._replace(
            opaque=max(part.opaque for part in parts),
            ends=parts[0].ends and ends_of(np.hstack([part.ends for part in parts])).tolist(),
            count_outside=sum(part.count_outside for part in parts),
            count_all=sum(part.count_all for part in parts),
        )
        for parts in alike.values()
    ]
