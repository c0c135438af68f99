"""What this process is given: a launcher, cores, and an allocator worth tuning."""

import ctypes
import math
import os
import platform
from contextlib import suppress
from pathlib import Path

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def under_torchrun() -> bool:
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"))


def usable_cores() -> int:
    """The physical cores that the CPU affinity and a container's quota leave."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    cpus = os.sched_getaffinity(0)
    cores = len(cpus)
    with suppress(OSError):
        topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        cores = len({Path(topology.format(cpu)).read_text() for cpu in cpus})
    with suppress(OSError, ValueError):  # "max" where there is no quota
        quota, period = map(int, CPU_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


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
