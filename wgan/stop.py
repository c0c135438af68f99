"""Ctrl-C and SIGTERM as a request to stop in good order: for a run, after its iteration.

This imports nothing slow, so that a worker can listen before it has loaded torch.
"""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

SIGNALS = (signal.SIGINT, signal.SIGTERM)

PATIENCE_SECONDS = 5

_received: list[tuple[int, float]] = []


def received() -> int | None:
    """The first signal that this process got while listening."""
    return _received[0][0] if _received else None


def note(number: int, frame: FrameType | None = None) -> None:
    # Launchers repeat a signal at once. A later Ctrl-C is a person who will not wait any longer.
    if number == signal.SIGINT and _received and time.time() - _received[0][1] > PATIENCE_SECONDS:
        os._exit(128 + number)
    _received.append((number, time.time()))


def listen() -> None:
    for number in SIGNALS:
        signal.signal(number, note)


@contextmanager
def handlers_restored() -> Iterator[None]:
    """Whatever sets handlers inside, such as torchrun's launcher, they end with the block."""
    numbers = (*SIGNALS, signal.SIGHUP, signal.SIGQUIT)
    before = [signal.getsignal(number) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


@contextmanager
def unwinding() -> Iterator[None]:
    """Being killed or hung up on runs `finally` blocks, which remove half-written files."""
    with handlers_restored():
        for number in signal.SIGTERM, signal.SIGHUP:
            if signal.getsignal(number) == signal.SIG_DFL:  # and not ignored, as under nohup
                signal.signal(number, lambda number, frame: sys.exit(128 + number))
        yield
