"""No worker outlives what started it, even after kill -9."""

import os
import threading
import time
from collections.abc import Callable
from functools import cache

FOLLOWED = 75  # the exit status of a worker that ends only because another process did


@cache
def exit_with_parent(parent: int) -> None:
    exit_when(lambda: os.getppid() != parent)


def exit_when(condition: Callable[[], bool]) -> None:
    """From a thread, since the main one may be stuck in a collective. Saves are atomic."""

    def watch() -> None:
        while not condition():
            time.sleep(0.25)
        os._exit(FOLLOWED)

    threading.Thread(target=watch, daemon=True).start()
