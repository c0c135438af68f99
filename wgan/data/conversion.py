"""One pass over a source: it surveys the pictures, and writes their pixels."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import IO, Any

from tqdm import tqdm

from wgan.data.labels import plain_label
from wgan.data.pixels import cropped_share, pixels_of
from wgan.data.plan import Plan
from wgan.data.source import Item, Source
from wgan.data.survey import Group, merged, survey
from wgan.system import console
from wgan.system.machine import usable_cores

# A thread takes several small pictures at a time, since handing it one costs as much as the work.
TASK_VALUES, TASK_PICTURES = 2**16, 32
SMALL_STEP = 8  # pictures count as small if a task takes this many


@dataclass
class Outcome:
    """What a pass has found, or one task of it."""

    groups: list[Group] = field(default_factory=list)
    labels: list[tuple[str, Any]] = field(default_factory=list)  # for each readable picture
    corrupt: list[str] = field(default_factory=list)
    cropped: float = 0.0  # the sum of the pictures' shares
    plan: Plan | None = None  # what the file holds, if it holds every readable picture
    checksum: str = ""


def convert(
    source: Source, file: IO[bytes], choose: Callable[[Group], Plan | None], size: tuple[int, int]
) -> Outcome:
    """Write the pixels by the plan that `choose` makes of the first readable picture.

    Without a plan, the pass only surveys.
    """
    items, ahead, plan, step = iter(source.items()), [], None, 1
    for item in items:
        ahead.append(item)
        if first := _task([item], None, size)[0].groups:
            plan = choose(first[0])
            step = max(1, min(TASK_PICTURES, TASK_VALUES // first[0].count_all))
            break
    # Small pictures spend their time in Python, where threads only hinder each other.
    threads = usable_cores() if step < SMALL_STEP or source.reads_files else 1
    items = chain(ahead, items)
    tasks = iter(lambda: list(islice(items, step)), [])
    whole, digest = Outcome(plan=plan), hashlib.sha256()
    with tqdm(desc="Decoding", unit=" images", delay=0.5, disable=None) as bar:
        if bar.disable:  # without a terminal, say it once
            console.err.info(f"Decoding {source.title}")
        for part, content in _in_threads(lambda task: _task(task, plan, size), tasks, threads):
            file.write(content)
            digest.update(content)
            whole.groups = merged(whole.groups + part.groups)
            whole.labels += part.labels
            whole.corrupt += part.corrupt
            whole.cropped += part.cropped
            bar.update(len(part.labels) + len(part.corrupt))
    if plan and not all(map(plan.suits, whole.groups)):
        whole.plan = None
    whole.checksum = digest.hexdigest()
    return whole


def _task(items: list[Item], plan: Plan | None, size: tuple[int, int]) -> tuple[Outcome, bytes]:
    found, pixels = Outcome(), []
    for item in items:
        try:
            picture = item.read()
            group = survey(item.name, picture)
            if plan and plan.suits(group):
                pixels.append(pixels_of(picture, plan).tobytes())
        except MemoryError:
            raise
        except Exception as error:  # decoders raise many kinds of error
            found.corrupt.append(f"{item.name}: {getattr(error, 'strerror', None) or error}")
            continue
        found.groups.append(group)
        found.labels.append((item.name, plain_label(item.label)))
        found.cropped += cropped_share(picture, size)
    found.groups = merged(found.groups)
    return found, b"".join(pixels)


def _in_threads(
    function: Callable[[list[Item]], Any], tasks: Iterator[list[Item]], threads: int
) -> Iterator[Any]:
    """Map in threads, in order, with only a few tasks in flight. Pillow releases the GIL."""
    waiting: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for task in tasks:
            waiting.append(pool.submit(function, task))
            if len(waiting) > 4 * threads:
                yield waiting.popleft().result()
        yield from (result.result() for result in waiting)
