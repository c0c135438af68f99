"""Decides what a set's pictures are converted to: their channels, depth and ranges."""

from collections.abc import Sequence
from dataclasses import dataclass

from wgan import UserError
from wgan.config.findings import DataResult
from wgan.config.schema import PHOTO_CHANNELS, DataConfig, sides
from wgan.data.ranges import UNIT, Ranges, as_ranges, find_ranges
from wgan.data.survey import Group


@dataclass(frozen=True)
class Plan:
    """The channels, size, ranges and depth that every picture of a set is converted to."""

    bands: int  # the channels, apart from transparency
    opaque: int  # an opaque pixel's alpha, if transparency is a further channel; else 0
    size: tuple[int, int]
    ranges: dict[str, Ranges]  # by `Picture.kind`; bytes have none
    bits: int  # 8 or 16

    @property
    def channels(self) -> int:
        return self.bands + bool(self.opaque)

    @property
    def units(self) -> Ranges | None:
        """What black and white stand for in each channel. None if all pictures have 8 bits."""
        ranges = self.ranges.get("integers", self.ranges.get("floats"))
        alpha = ((0.0, float(self.opaque)),) if self.opaque else ()
        return ranges and ranges * (self.bands // len(ranges)) + alpha

    @property
    def findings(self) -> DataResult:
        found = set(self.ranges.values())
        # Grey with a range of its own, or colour with several, holds measurements.
        plain = {1: found <= {UNIT}, 3: all(len(ranges) == 1 for ranges in found)}
        # An earlier reader made 8-bit photographs of everything, and its sweeps go on so.
        is_photo = self.channels in plain and (plain[self.channels] or self.bits == 8)
        if len(found) != 1:
            return DataResult(None, is_photo)
        (ranges,) = found
        return DataResult(ranges[0] if len(ranges) == 1 else ranges, is_photo)

    def suits(self, group: Group) -> bool:
        converts = {group.channels, self.bands} <= set(PHOTO_CHANNELS)
        has_range = group.kind == "bytes" or group.kind in self.ranges
        return has_range and (group.channels == self.bands or converts)


def make_plan(groups: Sequence[Group], config: DataConfig, reader: int) -> Plan:
    bands, opaque = _channels(groups, config.channels)
    if config.range is None:
        ranges = find_ranges(groups, bands, reader)
    else:
        given, channels = as_ranges(config.range), bands + bool(opaque)
        if len(given) not in (1, bands, channels):
            raise UserError(
                f"data.range has {len(given)} ranges, but the run has {channels_text(channels)}. "
                "Give one [low,high] for all channels, or one for each."
            )
        ranges = {group.kind: as_ranges(given[:bands]) for group in groups if group.kind != "bytes"}
    bits = 16 if ranges and reader > 2 else 8
    return Plan(bands, opaque, sides(config.size), dict(sorted(ranges.items())), bits)


def _channels(groups: Sequence[Group], requested: int | None) -> tuple[int, int]:
    """Return a plan's `bands` and `opaque`."""
    examples = {group.channels: group.example for group in groups}
    own, photos = max(examples), examples.keys() <= set(PHOTO_CHANNELS)
    if len(examples) > 1 and not photos:
        found = ", ".join(f"{name} has {count}" for count, name in examples.items())
        raise UserError(f"the pictures' channels differ: {found}. Give all of them the same.")
    possible, opaque = PHOTO_CHANNELS if photos else (own,), max(group.opaque for group in groups)
    if requested is None or requested in possible:
        return requested or own, 0
    if opaque and requested - 1 in possible:
        return requested - 1, opaque
    raise UserError(
        f"data.channels is {requested}, but the pictures have {channels_text(own)}, and only "
        "grey and colour convert to each other. Set data.channels=null, or save only the channels "
        "that you want."
    )


def channels_text(channels: int) -> str:
    return f"{channels} channel{'s' * (channels > 1)}"
