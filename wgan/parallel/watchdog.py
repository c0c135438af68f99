"""Ends a job in which a rank is dead, or stuck inside a step.

Each rank posts its status to the store from a thread. Rank 0 reads them all, and the others read
rank 0's. Nothing here relies on a collective's own timeout, which a CUDA graph would bypass.
"""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import torch.distributed as dist

from wgan.parallel.rendezvous import name_ranks
from wgan.system import cluster

TICK_SECONDS = 0.5
DELAY_SECONDS = 4 * TICK_SECONDS  # the time that a status takes to reach its readers
LONGEST_STEPS = 10  # a step may take this many times the longest so far


class Status(NamedTuple):
    beats: int = 0  # how often this status has been posted
    phase: int = 0  # counts up when the rank enters or leaves a step
    collectives: int = 0  # how many collectives the rank has reached
    in_step: bool = False
    left: bool = False  # whether the rank has shut down normally
    verdict: str = ""  # why the job ends


class Watchdog:
    def __init__(
        self,
        store: "dist.Store",
        rank: int,
        size: int,
        timeout: float,
        report: Callable[[str], None],
    ) -> None:
        """`report` is called with the cause before the watchdog ends this process."""
        self.store, self.rank, self.timeout, self.report = store, rank, timeout, report
        # A rank reads its own status too, to see that the store answers.
        self.seen = dict.fromkeys(range(size) if rank == 0 else (0, rank), Status())
        self.phase, self.collectives, self.verdict = (0, False), 0, ""
        self.phase_began, self.longest_step = time.monotonic(), 0.0
        self.leaving = threading.Event()
        # There are two threads, because a call to the store on a stopped machine never returns.
        self.threads = [
            threading.Thread(target=run, daemon=True) for run in (self._post, self._watch)
        ]
        for thread in self.threads:
            thread.start()

    @contextmanager
    def scope(self, in_step: bool) -> Iterator[None]:
        """Mark the time inside or outside a step. Every rank must pass through the same scopes."""
        _, before = self.phase
        self._enter(in_step)
        try:
            yield
        finally:
            self._enter(before)

    def stop(self) -> None:
        self.leaving.set()
        for thread in self.threads:
            thread.join(DELAY_SECONDS)

    def _enter(self, in_step: bool) -> None:
        (count, was_in_step), now = self.phase, time.monotonic()
        if was_in_step:
            self.longest_step = max(self.longest_step, now - self.phase_began)
        self.phase, self.phase_began = (count + 1, in_step), now

    def _post(self) -> None:
        keys = {rank: f"wgan/status/{rank}" for rank in self.seen}
        with suppress(RuntimeError):  # the store has gone, which `_watch` takes for silence
            for key in keys.values():
                self.store.compare_set(key, "", json.dumps(Status()))
            while True:
                (phase, in_step), beats = self.phase, self.seen[self.rank].beats + 1
                left = self.leaving.is_set() or self.seen[0].left
                mine = Status(beats, phase, self.collectives, in_step, left, self.verdict)
                self.store.set(keys[self.rank], json.dumps(mine))
                if left and self.rank > 0:
                    self.seen = self.seen | {self.rank: mine}
                    return
                posted = self.store.multi_get(list(keys.values()))
                self.seen = {r: Status(*json.loads(s)) for r, s in zip(keys, posted, strict=True)}
                if self.seen[0].verdict or all(status.left for status in self.seen.values()):
                    return  # the store is about to go, and torch would print a stack trace
                if left:  # rank 0 keeps the store open until the others have left too
                    time.sleep(0.02)
                else:
                    self.leaving.wait(TICK_SECONDS)

    def _watch(self) -> None:
        """Look for dead and stuck ranks.

        Time is counted in ticks, so a suspended job can continue.
        """
        before, silent, stalled = self.seen, dict.fromkeys(self.seen, 0.0), 0.0
        while not self.leaving.wait(TICK_SECONDS):
            now, (_, in_step) = self.seen, self.phase
            if now[0].verdict:
                self._end(now[0].verdict)
            for rank, status in now.items():
                # A rank that has left counts as dead only if this one needs it for a step.
                lives = status.beats != before[rank].beats or (status.left and not in_step)
                silent[rank] = 0.0 if lives else silent[rank] + TICK_SECONDS
            # Only the rank that is furthest behind can be stuck. The others may be waiting for it
            # inside a step, while it saves or evaluates.
            slowest, earlier = (min(each.values(), key=_progress) for each in (now, before))
            stalls = self.rank == 0 and slowest.in_step and slowest.phase == earlier.phase
            before, stalled = now, stalled + TICK_SECONDS if stalls else 0.0

            quietest = max(silent, key=silent.__getitem__)
            limit = max(self.timeout, LONGEST_STEPS * self.longest_step, DELAY_SECONDS)
            if silent[quietest] > max(self.timeout, DELAY_SECONDS):
                store_answers = silent[self.rank] < DELAY_SECONDS
                self._end(_dead(quietest if store_answers else None, self.timeout), frozen=True)
            if stalled > limit and silent[quietest] < DELAY_SECONDS:
                self._end(_stuck(now, limit))

    def _end(self, verdict: str, frozen: bool = False) -> None:
        """Report the verdict and exit.

        `frozen` means that a rank may be unable to exit by itself.
        """
        self.verdict = verdict
        self.report(verdict)
        time.sleep(DELAY_SECONDS)  # for the other ranks to read it, and exit too
        if frozen:
            cluster.kill_srun_step()
        os._exit(1)


def _progress(status: Status) -> tuple[int, int]:
    return status.phase, status.collectives


def _dead(rank: int | None, seconds: float) -> str:
    return (
        f"{'the node of rank 0' if rank is None else f'rank {rank}'} has given no sign of life for "
        f"{seconds:g} s (parallel.timeout), so the job ends. Check its machine, and resume from "
        "the last checkpoint."
    )


def _stuck(statuses: dict[int, Status], seconds: float) -> str:
    least = min(map(_progress, statuses.values()))
    behind = [rank for rank, status in statuses.items() if _progress(status) == least]
    if len(behind) < len(statuses):
        cause = f"{name_ranks(behind)} {'are' if behind[1:] else 'is'} behind the others"
    else:
        cause = "no rank is behind the others"
    return (
        f"the job has been stuck inside a step for {seconds:.0f} s, so it ends: {cause}. Resume "
        "from the last checkpoint. If a step can really take that long, raise parallel.timeout."
    )
