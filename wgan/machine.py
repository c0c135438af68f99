"""What this process is given: a launcher, cores, and an allocator worth tuning."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def under_torchrun() -> bool:
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"))


def is_first_rank() -> bool:
    """For code that runs before the ranks have met. A process without a launcher is the first."""
    return os.environ.get("RANK", "0") == "0"


def usable_cores() -> int:
    """The physical cores that the CPU affinity and every CPU quota leave."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    cpus = os.sched_getaffinity(0)
    cores = len(cpus)
    with suppress(OSError):
        topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        cores = len({Path(topology.format(cpu)).read_text() for cpu in cpus})
    return min([cores, *_quotas()])


def _quotas() -> Iterator[int]:
    """In cores, for cgroup v2 and v1."""
    for group in _own_groups():
        for names in ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"):
            with suppress(OSError, ValueError):  # without a quota, v2 has "max" and v1 has -1
                words = [word for name in names for word in (group / name).read_text().split()]
                quota, period = map(int, words)
                if quota > 0:
                    yield math.ceil(quota / period)


def _own_groups() -> Iterator[Path]:
    """This process's control group and those above it, since the quota of each holds.

    A container may be told its path on the host and yet have its own group at the top.
    """
    yield CGROUPS
    with suppress(OSError, ValueError):
        for line in MEMBERSHIP.read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                for top in {controllers, "cpu"} if controllers else {""}:  # v1 has either name
                    yield from (CGROUPS / top / group for group in (own, *own.parents))


def fit_threads() -> None:
    """Lower torch's own thread count to the usable cores: it knows nothing of a quota."""
    import torch  # late, since the command line reads this module before it needs torch

    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))


def keep_freed_memory() -> None:
    """Have glibc reuse freed tensors' pages. Otherwise every step faults them all in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 << 20)  # the most that glibc takes
        libc.mallopt(trim_threshold, 1 << 30)
