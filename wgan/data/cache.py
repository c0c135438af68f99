"""The image cache: a source's pictures, converted once into a memory-mapped file."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from wgan import UserError
from wgan.config.schema import DataConfig, sides
from wgan.data.conversion import Outcome, convert
from wgan.data.dataset import DataInfo, Dataset, reader_of
from wgan.data.labels import find_classes
from wgan.data.notes import describe, other_units, unreadable
from wgan.data.plan import Plan, channels_text, make_plan
from wgan.data.ranges import UNIT
from wgan.data.source import Source
from wgan.data.survey import Group
from wgan.system import files

Index = dict[str, Any]  # an entry's index.json
Planner = Callable[[list[Group]], Plan]


def cached(source: Source, config: DataConfig, like: DataInfo | None) -> Dataset:
    """Return the source's images. `like` is what an earlier start or rank 0 has loaded."""
    reader, known = reader_of(like), like.fingerprint if like else None
    identity = [source.identity, sides(config.size), config.channels, reader]
    images, plan, index = _mapped(
        source, identity, config, lambda groups: make_plan(groups, config, reader), known
    )
    description = f"{source.title}, {len(images):,} images"
    about = config.name, description, index["fingerprint"], plan.channels, config.size
    info = DataInfo(*about, tuple(index["classes"]), reader, plan.units)
    labels = np.array(index["labels"], np.int64) if index["classes"] else None
    notes = (*describe(images, plan, index, config), *source.notes)
    return Dataset(info, images, labels, notes=notes, plan=plan)


def held_out(source: Source, config: DataConfig, training: Dataset) -> tuple[np.ndarray, list[str]]:
    """Return a source's images, converted as the training set's were, and lines for the log."""
    plan = training.plan
    assert plan

    def checked(groups: list[Group]) -> Plan:
        if wrong := next((group for group in groups if not plan.suits(group)), None):
            raise UserError(
                f"the held-out {wrong.example} has {channels_text(wrong.channels)} of "
                f"{wrong.kind}, unlike the training images. Save both sets in the same way."
            )
        return plan

    identity = [source.identity, "held out", training.info.shape]
    images, _, index = _mapped(source, identity, config, checked, None)
    line = f"Held out: {source.title}, {len(images):,} images"
    skipped = unreadable(index["corrupt"], len(images), config)
    return images, [line, *skipped, *other_units(index["groups"], plan)]


def _mapped(
    source: Source, identity: Any, config: DataConfig, planner: Planner, known: str | None
) -> tuple[np.ndarray, Plan, Index]:
    """Map the source's entry, and fill it first if it is not fresh.

    A source without a stamp is fresh only if its pixels have the `known` fingerprint.
    """
    entry = files.cache_folder() / "images" / _digest(identity)[:24]
    index_file = entry / "index.json"
    with files.locked(entry):
        try:
            index = json.loads(index_file.read_bytes())
            index["groups"] = [Group(*group) for group in index["groups"]]
            fresh = index["stamp"] == _digest(source.stamp) and _has_pixels(entry, index)
            fresh = fresh and (source.stamp is not None or known == index["fingerprint"])
            fresh = fresh and _digest(asdict(plan := planner(index["groups"]))) == index["plan"]
        except (OSError, ValueError, KeyError):
            fresh = False
        if not fresh:
            index_file.unlink(missing_ok=True)
            _remove_unused(entry)  # before filling, so that the disk need not hold both
            plan, index = _fill(entry, source, config, planner)
            files.replace(index_file, json.dumps(index).encode())
        with _pixels_file(entry, index).open("rb") as file:
            files.flock(file, exclusive=False)  # held for as long as the file is mapped
            # Copy-on-write, only because torch wants its arrays writable.
            images = np.memmap(file, f"uint{plan.bits}", "c")
        _remove_unused(entry, but=_pixels_file(entry, index))
    return images.reshape(-1, plan.channels, *plan.size), plan, index


def _pixels_file(entry: Path, index: Index) -> Path:
    """Return the pixel file, which is named by its content and never replaced.

    On a network file system, replacing or removing a file crashes other nodes that have it mapped.
    """
    return entry / f"{index['fingerprint']}.u8"


def _has_pixels(entry: Path, index: Index) -> bool:
    path = _pixels_file(entry, index)
    return path.is_file() and path.stat().st_size == index["bytes"]


def _remove_unused(entry: Path, but: Path | None = None) -> None:
    """Remove the pixel files that no process on any node has mapped."""
    for path in set(entry.glob("*.u8")) - {but}:
        with suppress(OSError):
            with path.open("r+b") as file:
                files.flock(file, exclusive=True)
            path.unlink()


def _fill(entry: Path, source: Source, config: DataConfig, planner: Planner) -> tuple[Plan, Index]:
    """Convert the source. The plan depends on the whole set, so that may take a second pass."""
    out = entry / "new.u8"

    def guess(first: Group) -> Plan | None:
        with suppress(UserError):
            plan = planner([first])
            is_likely = config.range or all(ranges == UNIT for ranges in plan.ranges.values())
            return plan if is_likely else None
        return None

    def one_pass(choose: Callable[[Group], Plan | None]) -> Outcome:
        with files.replacing(out) as file:
            found = convert(source, file, choose, sides(config.size))
        if not found.labels:
            unreadable(found.corrupt, 0, config)
            raise UserError(f"{source.title} has no images.")
        return found

    found = one_pass(guess)
    if (plan := planner(found.groups)) != found.plan:
        found = one_pass(lambda _: plan)
    if plan != found.plan:
        raise UserError(f"{source.title} changed while it was read. It must stay the same.")
    index = find_classes(found.labels, source.class_names)
    index |= {
        "fingerprint": _digest([found.checksum, index["labels"]]),
        "bytes": out.stat().st_size,
        "cropped": found.cropped / len(found.labels),
        "corrupt": found.corrupt,
        "groups": found.groups,
        "plan": _digest(asdict(plan)),
        "stamp": _digest(source.stamp),
    }
    if not _has_pixels(entry, index):
        with files.writing(entry):
            out.replace(_pixels_file(entry, index))
    return plan, index


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
