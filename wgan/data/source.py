"""What a data source gives to the cache."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from wgan.data.picture import Picture


class Item(NamedTuple):
    name: str  # for messages
    read: Callable[[], Picture]  # called in a thread
    label: Any  # a whole number or a name; anything else counts as no label


@dataclass(frozen=True)
class Source:
    title: str
    identity: Any  # selects this source's entry in the cache
    stamp: Any  # changes when the pictures do; None if that cannot be known
    items: Callable[[], Iterable[Item]]
    class_names: Sequence[str] = ()  # for labels that are numbers
    reads_files: bool = False  # whether `Item.read` waits for a disk
    notes: Sequence[str] = ()  # lines for the log
    test: Callable[[], "Source"] | None = None  # opens the held-out pictures in the same file


def stamp(path: Path) -> list[Any]:
    """Return values that change when the file does. The ctime shows a copy that kept the mtime."""
    try:
        stat = path.stat()
    except OSError:  # a dead link, which the decoder reports
        return [str(path)]
    return [str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
