"""The watchdog's rules, for three ranks in one process and with a clock that runs faster."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest
import torch.distributed as dist

from tests.harness import wait_until
from wgan.parallel import watchdog
from wgan.parallel.rendezvous import meet

TIMEOUT = 1.0
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")


@pytest.fixture
def job(monkeypatch):
    """Each rank's watchdog, and what each has reported."""
    monkeypatch.setattr(watchdog, "TICK_SECONDS", 0.05)
    monkeypatch.setattr(watchdog, "DELAY_SECONDS", 0.2)
    monkeypatch.setattr("os._exit", sys.exit)  # which ends only that thread
    store, reports = dist.HashStore(), [[], [], []]
    ranks = [watchdog.Watchdog(store, rank, 3, TIMEOUT, reports[rank].append) for rank in range(3)]
    yield ranks, reports
    for rank in ranks:
        rank.leaving.set()
    for thread in (thread for rank in ranks for thread in rank.threads):
        thread.join()


def in_a_step(ranks):
    stack = ExitStack()
    for rank in ranks:
        stack.enter_context(rank.scope(in_step=True))
    return stack


@pytest.mark.parametrize(
    ("collectives", "cause"),
    [
        ((1, 1, 0), "rank 2 is behind"),
        ((0, 1, 0), "ranks 0, 2 are behind"),
        ((1, 1, 1), "no rank is behind"),
    ],
)
def test_every_rank_is_told_who_is_behind(job, collectives, cause):
    ranks, reports = job
    for rank, count in zip(ranks, collectives, strict=True):
        rank.collectives = count
    with in_a_step(ranks):
        wait_until(lambda: all(reports))
    assert all("for 1 s" in said and cause in said for (said,) in reports)


def test_a_rank_is_stuck_also_if_the_others_have_finished_the_step(job):
    ranks, reports = job
    with in_a_step(ranks[1:2]):
        in_a_step(ranks[::2]).close()
        assert "rank 1 is behind" in wait_until(lambda: reports[0])[0]


def test_no_rank_starts_watching_while_another_is_late():
    """Rank 0 posts no status until all have joined, so it would be taken for dead."""
    store = dist.HashStore()
    with ThreadPoolExecutor(3) as pool:
        early = [pool.submit(meet, store, rank, 3, TIMEOUT) for rank in (0, 1)]
        went_on, _ = wait(early, timeout=1)
        stores = [each.result() for each in (pool.submit(meet, store, 2, 3, TIMEOUT), *early)]
    assert not went_on
    stores[0].set("key", "shared")
    assert [each.get("key") for each in stores] == [b"shared"] * 3


def test_a_step_may_take_ten_times_the_longest(job):
    ranks, reports = job
    with in_a_step(ranks):
        time.sleep(0.3)
    with in_a_step(ranks):
        time.sleep(2 * TIMEOUT)
        assert not any(reports)
        assert f"for {10 * ranks[0].longest_step:.0f} s" in wait_until(lambda: reports[0])[0]


def test_waiting_for_a_rank_outside_a_step_counts_for_nothing(job):
    ranks, reports = job
    with in_a_step(ranks[1:]):
        time.sleep(2 * TIMEOUT)
        in_a_step(ranks[:1]).close()
    assert not any(reports)
    with in_a_step(ranks):
        assert "for 1 s" in wait_until(lambda: reports[0])[0]


@pytest.mark.parametrize("gone", [0, 2])
def test_a_rank_that_has_left_is_missed_only_by_a_step(job, gone):
    ranks, reports = job
    ranks[gone].stop()
    time.sleep(2 * TIMEOUT)
    assert not any(reports)
    with in_a_step(rank for rank in ranks if rank.rank != gone):
        assert f"rank {gone} has given no sign of life" in wait_until(lambda: reports[1])[0]
