"""Finds black and white for pictures of floats or of more than 8 bits."""

from collections.abc import Sequence

import numpy as np

from wgan import UserError
from wgan.config.findings import Range
from wgan.data.survey import Group, ends_of

Ranges = tuple[Range, ...]  # one that all channels share, or one for each
UNIT: Ranges = ((0.0, 1.0),)
# Resizing leaves a few floats outside [0, 1].
OVERSHOOT, OVERSHOOT_SHARE = 0.25, 1e-3
COLOUR_SPAN = 0.1  # the least share of a colour picture's range that each channel spans
OUTLIER_SPAN = 0.01  # a value is an outlier if all others lie within this share of the range


def find_ranges(groups: Sequence[Group], channels: int, reader: int) -> dict[str, Ranges]:
    """Return the ranges for "floats" and for "integers", as far as the set has those."""
    deep = [group for group in groups if group.kind != "bytes"]
    floats = [group for group in deep if group.kind == "floats"]
    ranges = {"floats": UNIT} if floats and _is_unit(floats, reader) else {}
    if rest := [group for group in deep if group.kind not in ranges]:
        ranges |= dict.fromkeys((group.kind for group in rest), _spanned(rest, channels, reader))
    return ranges


def as_ranges(given: Range | Ranges) -> Ranges:
    """Convert a value of `data.range`."""
    pairs = tuple((low, high) for low, high in np.reshape(given, (-1, 2)).tolist())
    return pairs[:1] if len(set(pairs)) == 1 else pairs


def range_text(ranges: Ranges) -> str:
    """Write ranges as a value of `data.range`."""
    pairs = ",".join(f"[{low:.10g},{high:.10g}]" for low, high in ranges)
    return pairs if len(ranges) == 1 else f"[{pairs}]"


def _is_unit(floats: list[Group], reader: int) -> bool:
    ends, margin = np.vstack([group.ends for group in floats]), OVERSHOOT if reader > 2 else 0
    share = sum(group.count_outside for group in floats) / sum(group.count_all for group in floats)
    return ends.min() >= -margin and ends.max() <= 1 + margin and share < OVERSHOOT_SHARE


def _spanned(groups: list[Group], channels: int, reader: int) -> Ranges:
    """Return the ranges from the lowest values to the highest."""
    # In a colour set, a grey picture's values count for every channel.
    ends = np.hstack(np.broadcast_arrays(*(np.array(group.ends) for group in groups)))
    if reader < 3 or channels == 1 or _is_colour(ends, groups):
        ends = ends.reshape(1, -1)
    values = [sorted(set(row)) for row in ends_of(ends).tolist()]
    if all(len(row) == 1 for row in values):
        raise UserError("all pixels are alike. Give data.range=[black,white].")
    usual = [_without_outliers(row) for row in values] if reader > 2 else values
    for channel, (row, kept) in enumerate(zip(values, usual, strict=True)):
        if outliers := " and ".join(f"{value:.10g}" for value in row if value not in kept):
            where = f"in channel {channel}, " if len(values) > 1 else ""
            raise UserError(
                f"{where}all values but {outliers} are from {kept[0]:.10g} to {kept[-1]:.10g}. An "
                "outlier or a marker for no data would make the pictures nearly flat. Replace it, "
                f"or clip it with 'data.range={range_text(tuple(map(_span, usual)))}'."
            )
    return as_ranges(tuple(map(_span, values)))


def _is_colour(ends: np.ndarray, groups: list[Group]) -> bool:
    """Whether the channels are red, green and blue, which separate ranges would tint."""
    low, high = ends.min(), ends.max()
    integers = all(group.kind == "integers" for group in groups)
    usual = integers or (low >= -1 and high <= 1) or (low >= 0 and high <= 255)
    return len(ends) == 3 and usual and (np.ptp(ends, axis=1) >= COLOUR_SPAN * (high - low)).all()


def _without_outliers(ends: list[float]) -> list[float]:
    """Drop the lowest value, the highest or both, if the several others are then very close."""
    for rest in ends[1:], ends[:-1], ends[1:-1]:
        if len(rest) > 1 and rest[-1] - rest[0] <= OUTLIER_SPAN * (ends[-1] - ends[0]):
            return rest
    return ends


def _span(values: list[float]) -> Range:
    """Return the range of sorted values. A constant gets a narrow one, which samples stay in."""
    margin = 0.0 if len(values) > 1 else 1e-6 * max(1.0, abs(values[0]))
    return values[0] - margin, values[-1] + margin
