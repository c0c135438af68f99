"""Signs of life between ranks. They come from a thread, so a rank that is only slow gives them."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress

import torch.distributed as dist

TICK_SECONDS = 0.5
STARTING_SECONDS = 120.0  # at least, for a rank's first sign: importing torch can take long
GONE = 2**40  # added by a rank that leaves in good order


class Watchdog:
    """Each rank counts up in the store, and watches the next rank's count."""

    def __init__(
        self,
        store: "dist.Store",
        rank: int,
        size: int,
        timeout: float,
        report: Callable[[str], None],
    ) -> None:
        self.store, self.rank, self.watched = store, rank, (rank + 1) % size
        self.timeout, self.report = timeout, report
        self.count, self.answers, self.ended = 0, 0, threading.Event()
        # Two threads, since a store on a machine that has stopped never answers.
        self.threads = [
            threading.Thread(target=run, daemon=True) for run in (self._beat, self._watch)
        ]
        for thread in self.threads:
            thread.start()

    def stop(self) -> None:
        self.ended.set()
        for thread in self.threads:
            thread.join(4 * TICK_SECONDS)

    def _beat(self) -> None:
        with suppress(RuntimeError):  # the store has gone, which `_watch` takes for silence
            while True:
                self.store.add(f"wgan/alive/{self.rank}", 1)
                self.count = self.store.add(f"wgan/alive/{self.watched}", 0)
                self.answers += 1
                if self.ended.wait(TICK_SECONDS):
                    self.store.add(f"wgan/alive/{self.rank}", GONE)
                    return

    def _watch(self) -> None:
        """It counts its own ticks and not the clock, so a job that is suspended whole goes on."""
        seen, answers, silent = 0, 0, 0.0
        while not self.ended.wait(TICK_SECONDS) and self.count < GONE:
            if self.count != seen:
                seen, answers, silent = self.count, self.answers, 0.0
                continue
            silent += TICK_SECONDS
            if silent > max(
                self.timeout if seen else STARTING_SECONDS, self.timeout, 4 * TICK_SECONDS
            ):
                who = f"rank {self.watched}" if self.answers > answers + 1 else "the first node"
                self.report(
                    f"{who} has given no sign of life for {self.timeout:g} s (parallel.timeout), "
                    "so the job ends. Check its machine, and resume from the last checkpoint."
                )
                os._exit(1)
