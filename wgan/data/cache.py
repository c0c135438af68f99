"""The image cache: a source's pictures, converted once into a memory-mapped file."""

import hashlib
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from wgan import UserError
from wgan.config.schema import DataConfig
from wgan.data import pixels
from wgan.data.dataset import READER, DataInfo, Dataset
from wgan.data.decode import as_array
from wgan.data.labels import find_classes, plain_label
from wgan.data.pixels import Range
from wgan.data.source import Item, Source
from wgan.system import console, files
from wgan.system.machine import usable_cores

MUCH_CROPPED = 0.2
MAX_LISTED = 20


def cached(source: Source, config: DataConfig, like: DataInfo | None) -> Dataset:
    info = DataInfo(
        config.name, "", "", config.channels, config.size, (), like.reader if like else READER
    )
    entry = (
        files.cache_folder() / "images" / _digest([source.identity, info.shape, info.reader])[:24]
    )
    index_file = entry / "index.json"
    with files.locked(entry):
        try:
            index = json.loads(index_file.read_bytes())
            fresh = index["stamp"] == _digest(source.stamp)
            fresh &= _has_pixels(entry, index)
            fresh &= _ranges(index, config.range) == _ranges(index, index["given"])
            fresh &= source.stamp is not None or bool(
                like and like.fingerprint == index["fingerprint"]
            )
        except (OSError, ValueError, KeyError):
            fresh = False
        if not fresh:
            index_file.unlink(missing_ok=True)
            _remove_unused(entry)  # before filling, so that the disk need not hold both
            index = _fill(entry, source, info.shape, config.range)
            files.replace(index_file, json.dumps(index).encode())
        notes = list(_notes(index, config))
        with _pixels_file(entry, index).open("rb") as file:
            files.flock(file, exclusive=False)  # held for as long as the file is mapped
            # Copy-on-write, only because torch wants its arrays writable.
            images = np.memmap(file, np.uint8, "c").reshape(-1, *info.shape)
        _remove_unused(entry, but=_pixels_file(entry, index))
    info = replace(
        info,
        description=f"{source.title}, {len(images):,} images",
        fingerprint=index["fingerprint"],
        classes=tuple(index["classes"]),
    )
    labels = np.array(index["labels"], np.int64) if index["classes"] else None
    spans = set(_ranges(index, config.range).values())
    span = spans.pop() if len(spans) == 1 and (config.range or spans != {pixels.UNIT}) else None
    look = images[:: max(1, len(images) // 100)]
    if look.max() <= 16 or look.min() >= 239:
        notes.append(
            f"WARNING: the pictures are nearly {'black' if look.max() <= 16 else 'white'}, from "
            f"{look.min()} to {look.max()} of 255. Check data.range; "
            "8-bit images are taken as they are."
        )
    return Dataset(info, images, labels, notes=tuple(notes), range=span)


def _pixels_file(entry: Path, index: dict[str, Any]) -> Path:
    """Return the pixel file, which is named by its content and never replaced.

    On a network file system, replacing or removing a file crashes other nodes that have it mapped.
    """
    return entry / f"{index['fingerprint']}.u8"


def _has_pixels(entry: Path, index: dict[str, Any]) -> bool:
    path = _pixels_file(entry, index)
    return path.is_file() and path.stat().st_size == index["bytes"]


def _remove_unused(entry: Path, but: Path | None = None) -> None:
    """Remove the pixel files that no process on any node has mapped."""
    for path in set(entry.glob("*.u8")) - {but}:
        with suppress(OSError):
            with path.open("r+b") as file:
                files.flock(file, exclusive=True)
            path.unlink()


def _ranges(index: dict[str, Any], given: Sequence[float] | None) -> dict[str, Range]:
    return pixels.ranges_for(index["extremes"], (given[0], given[1]) if given else None)


def _fill(
    entry: Path, source: Source, shape: tuple[int, int, int], given: Range | None
) -> dict[str, Any]:
    """Convert the source, and return its index.

    Black and white depend on the whole set, so images of more than 8 bits may take a second pass.
    """
    first = {"floats": given or pixels.UNIT, "integers": given or pixels.UNIT}
    out = entry / "new.u8"
    index = _convert(out, source, shape, first)
    ranges = _ranges(index, given)
    if any(low == high for low, high in ranges.values()):
        raise UserError(f"all pixels of {source.title} are alike. Give data.range=[black,white].")
    if not ranges.items() <= first.items():
        index = _convert(out, source, shape, ranges)
    if not _has_pixels(entry, index):
        with files.writing(entry):
            out.replace(_pixels_file(entry, index))
    return index | {"stamp": _digest(source.stamp), "given": given}


class _Converted(NamedTuple):
    content: bytes
    cropped: float
    extremes: dict[str, Range]


def _convert(
    out: Path, source: Source, shape: tuple[int, int, int], ranges: dict[str, Range]
) -> dict[str, Any]:
    def convert(item: Item) -> _Converted | str:
        try:
            picture, extremes = as_array(item.read()), {}
            if picture.dtype != np.uint8:
                kind = "floats" if picture.dtype.kind == "f" else "integers"
                extremes[kind] = pixels.extremes(picture)
                picture = pixels.to_bytes(picture, ranges[kind])
            content = pixels.fitted(picture, shape).tobytes()
            return _Converted(content, pixels.cropped_share(picture, shape), extremes)
        except MemoryError:
            raise
        except Exception as error:  # decoders raise many kinds of error
            return f"{item.name}: {getattr(error, 'strerror', None) or error}"

    digest, cropped = hashlib.sha256(), 0.0
    corrupt: list[str] = []
    labels: list[tuple[str, Any]] = []
    extremes: dict[str, Range] = {}
    results = _in_threads(convert, source.items())
    bar = tqdm(results, "Decoding", unit=" images", delay=0.5, disable=None)
    with files.replacing(out) as file:
        for item, result in bar:
            if bar.disable and not (labels or corrupt):  # without a terminal, say it once
                console.err.info(f"Decoding {source.title}")
            if isinstance(result, str):
                corrupt.append(result)
                continue
            file.write(result.content)
            digest.update(result.content)
            labels.append((item.name, plain_label(item.label)))
            cropped += result.cropped
            extremes |= {
                k: pixels.joined(v, extremes.get(k, v)) for k, v in result.extremes.items()
            }
        size = file.tell()
    found = find_classes(labels, source.class_names)
    return found | {
        "fingerprint": _digest([digest.hexdigest(), found["labels"]]),
        "bytes": size,
        "count": len(labels),
        "cropped": cropped / max(1, len(labels)),
        "corrupt": corrupt,
        "extremes": extremes,
    }


def _in_threads(
    function: Callable[[Item], Any], items: Iterable[Item]
) -> Iterator[tuple[Item, Any]]:
    """Map in threads, in order, with only a few items in flight. Pillow releases the GIL."""
    waiting: deque[tuple[Item, Future[Any]]] = deque()
    with ThreadPoolExecutor(cores := usable_cores()) as pool:
        for item in items:
            waiting.append((item, pool.submit(function, item)))
            if len(waiting) > 8 * cores:
                item, result = waiting.popleft()
                yield item, result.result()
        yield from ((item, result.result()) for item, result in waiting)


def _notes(index: dict[str, Any], config: DataConfig) -> Iterator[str]:
    corrupt, count, classes = index["corrupt"], index["count"], index["classes"]
    listed = "".join(f"\n  {line}" for line in corrupt[:MAX_LISTED])
    listed += f"\n  and {len(corrupt) - MAX_LISTED:,} more" if corrupt[MAX_LISTED:] else ""
    if corrupt and not (count and config.skip_corrupt):
        raise UserError(
            f"{len(corrupt)} of {count + len(corrupt)} images cannot be read:{listed}\n"
            "Repair or remove them, or continue without them: data.skip_corrupt=true."
        )
    if not count:
        raise UserError(f"data={config.name} has no images. Check data.root.")
    if corrupt:
        yield f"WARNING: skipped {len(corrupt)} unreadable images:{listed}"
    for kind, (low, high) in _ranges(index, config.range).items():
        which = "floats" if kind == "floats" else "more than 8 bits"
        yield f"For {which}, black and white are [{low:.10g},{high:.10g}] (data.range)"
    if index["cropped"] > MUCH_CROPPED:
        yield (
            f"WARNING: cropping to data.size discards {index['cropped']:.0%} of the pictures. "
            "data.size=[height,width] can keep their shape."
        )
    for name in index["unlabelled"]:
        yield f"There are no classes, since some images have no label, such as {name}"
    if classes:
        yield f"Classes, from 0: {', '.join(classes)}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
