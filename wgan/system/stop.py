"""Turns Ctrl-C, SIGTERM, a scheduler's warning and a closed terminal into a request to stop.

This module imports nothing slow, so that a worker can listen before it has loaded torch.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

PATIENCE_SECONDS = 5
NOT_SAVED = "Stopped without a new checkpoint. A resume continues from the last one."

_received: list[tuple[int, float]] = []
_inside_a_program = False


def signals() -> list[int]:
    """Return this system's stop signals. Schedulers send SIGUSR1 or SIGUSR2 before a time limit."""
    names = ["SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2"]
    # nohup has set SIGHUP to be ignored, and it must stay so.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        names.append("SIGHUP")
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


def received() -> int | None:
    """Return the first signal that this process got while listening."""
    return _received[0][0] if _received else None


def exit_status() -> int:
    """Return the status of a process that a signal has stopped. It may have hit another rank."""
    return 128 + (received() or signal.SIGTERM)


def all_received() -> list[int]:
    """Return each signal that this process got while listening, once and in order."""
    return list(dict.fromkeys(number for number, _ in _received))


def note(number: int, frame: FrameType | None = None) -> None:
    # Launchers repeat a signal at once. A Ctrl-C that comes seconds later means quit now.
    if number == signal.SIGINT and _received and time.time() - _received[0][1] > PATIENCE_SECONDS:
        if "LOCAL_WORLD_SIZE" not in os.environ or (
            "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] == "0"
        ):
            os.write(2, f"{NOT_SAVED}\n".encode())
        if _inside_a_program:
            raise KeyboardInterrupt
        os._exit(128 + number)
    _received.append((number, time.time()))


def listen() -> None:
    """Record stop signals for the rest of this process's life."""
    for number in signals():
        signal.signal(number, note)


def interrupt_set_up() -> None:
    """Have the first signal raise KeyboardInterrupt, except inside `listening`.

    Before training there is nothing to save, and loading the data can take long.
    """

    def interrupt(number: int, frame: FrameType | None) -> None:
        note(number)
        if len(_received) == 1:
            raise KeyboardInterrupt

    for number in signals():
        signal.signal(number, interrupt)
    if _received:
        raise KeyboardInterrupt


def listening() -> AbstractContextManager[None]:
    return handled(note, signals())


@contextmanager
def handled(
    handler: Callable[[int, FrameType | None], object], numbers: list[int]
) -> Iterator[None]:
    """Install a signal handler for a while. Outside the main thread, this does nothing."""
    in_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if in_main}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier or signal.SIG_DFL)


def unwinding() -> AbstractContextManager[None]:
    """Turn stop signals into SystemExit, so that `finally` blocks remove half-written files."""
    return handled(lambda number, frame: sys.exit(128 + number), signals()[1:])


@contextmanager
def inside_a_program() -> Iterator[None]:
    """Mark a run inside the user's program: never exit, and forget the signals afterwards."""
    global _inside_a_program
    _inside_a_program = True
    try:
        yield
    finally:
        _inside_a_program = False
        _received.clear()


def exit_with_parent(parent: int) -> None:
    """Exit when the parent does, even after kill -9. That is safe, because saves are atomic."""

    def watch() -> None:  # in a thread, since the main one may be stuck in a collective
        while os.getppid() == parent:
            time.sleep(0.25)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
