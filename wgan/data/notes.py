"""The lines of the log that say what was made of a set's pictures."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from wgan import UserError
from wgan.config.schema import DataConfig
from wgan.data.labels import class_numbers
from wgan.data.plan import Plan, channels_text
from wgan.data.ranges import UNIT, range_text
from wgan.data.survey import Group

MUCH_CROPPED = 0.2
MAX_LISTED = 20
OTHER_UNITS = 5  # held-out values that span this many times more or less get a warning


def unreadable(corrupt: list[str], count: int, config: DataConfig) -> list[str]:
    """Refuse a set with unreadable pictures, or with `data.skip_corrupt` return a warning.

    `count` is the number of readable pictures.
    """
    listed = "".join(f"\n  {line}" for line in corrupt[:MAX_LISTED])
    listed += f"\n  and {len(corrupt) - MAX_LISTED:,} more" if corrupt[MAX_LISTED:] else ""
    if corrupt and not (count and config.skip_corrupt):
        advice = "\nRepair or remove them, or continue without them: data.skip_corrupt=true."
        raise UserError(
            f"{len(corrupt)} of {count + len(corrupt)} images cannot be read:{listed}"
            f"{advice if count else ''}"
        )
    return [f"WARNING: skipped {len(corrupt)} unreadable images:{listed}"] if corrupt else []


def describe(
    images: np.ndarray, plan: Plan, index: dict[str, Any], config: DataConfig
) -> Iterator[str]:
    """Yield the log's lines about a training set. `index` is that of its entry in the cache."""
    yield from unreadable(index["corrupt"], len(images), config)
    groups: list[Group] = index["groups"]
    for kind, ranges in plan.ranges.items():
        which = "floats" if kind == "floats" else "more than 8 bits"
        outside = sum(group.count_outside for group in groups if group.kind == kind)
        clipped = f"; {outside:,} values outside are clipped" if ranges == UNIT and outside else ""
        yield f"For {which}, black and white are {range_text(ranges)} (data.range){clipped}"
    if index["cropped"] > MUCH_CROPPED:
        yield (
            f"WARNING: cropping to data.size discards {index['cropped']:.0%} of the pictures. "
            "data.size=[height,width] can keep their shape."
        )
    for name in index["unlabelled"]:
        yield f"There are no classes, since some images have no label, such as {name}"
    if classes := index["classes"]:
        yield f"Classes{'' if class_numbers(classes) else ', from 0'}: {', '.join(classes)}"
    if config.channels is None and plan.channels != 3:
        yield f"The images have {channels_text(plan.channels)}"
    if not plan.opaque and any(group.opaque for group in groups):
        from_array = config.channels and config.name != "folder"
        keep = "data.channels=4 keeps it"
        keep = "If it is data, a new run keeps it with data.channels=null" if from_array else keep
        yield f"Transparency is laid on white. {keep}"
    yield from _flatness(images, plan)


def _flatness(images: np.ndarray, plan: Plan) -> Iterator[str]:
    """Warn of pictures, or of a measured channel, that use little of their range."""
    look = images[:: max(1, len(images) // 100)] // (257 if plan.bits == 16 else 1)
    parts = {"the pictures are": look}
    if plan.bands > 1 and not (plan.bits == 8 and plan.bands == 3):
        parts = {f"channel {i} is": look[:, i] for i in range(plan.bands)}
    for subject, part in parts.items():
        if part.max() <= 16 or part.min() >= 239:
            fact = f"WARNING: {subject} nearly {'black' if part.max() <= 16 else 'white'}"
            if plan.ranges:
                yield f"{fact}. Give data.range the values that matter."
            else:
                yield f"{fact}, from {part.min()} to {part.max()} of 255. 8 bits are never scaled."


def other_units(groups: list[Group], plan: Plan) -> Iterator[str]:
    """Warn of held-out pictures that span a far wider or narrower range than the training set."""
    for group in groups:
        if ranges := plan.ranges.get(group.kind):
            low, high = np.min(group.ends), np.max(group.ends)
            if not 1 / OTHER_UNITS < (high - low) / np.ptp(ranges) < OTHER_UNITS:
                yield (
                    f"WARNING: the held-out values are from {low:g} to {high:g}, but the range is "
                    f"{range_text(ranges)}. Their scores need the same units as the training "
                    "images."
                )
