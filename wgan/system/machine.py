"""The cores that this process may use, and the versions of its hardware and software."""

import math
import os
import platform
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from wgan import __version__

CPU_INFO = Path("/proc/cpuinfo")
MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def allowed_cpus() -> set[int]:
    """Return the logical CPUs of this process's affinity."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """Return the number of physical cores that the CPU affinity and every CPU quota allow."""
    cpus = allowed_cpus()
    cores = len(cpus)
    with suppress(OSError):
        topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        cores = len({Path(topology.format(cpu)).read_text() for cpu in cpus})
    return min([cores, *_quotas()])


def cpu_name() -> str:
    with suppress(OSError, IndexError):
        return re.findall(r"model name\s*: (.*)", CPU_INFO.read_text())[0]
    return platform.processor() or platform.machine()


def _quotas() -> Iterator[int]:
    """Yield each CPU quota in cores, for cgroup v2 and v1."""
    for group in _own_groups():
        for names in ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"):
            with suppress(OSError, ValueError):  # without a quota, v2 has "max" and v1 has -1
                words = [word for name in names for word in (group / name).read_text().split()]
                quota, period = map(int, words)
                if quota > 0:
                    yield math.ceil(quota / period)


def _own_groups() -> Iterator[Path]:
    """Yield this process's control group and its parents, since each one's quota applies.

    A container may see its path on the host, and yet have its own group mounted at the top.
    """
    yield CGROUPS
    with suppress(OSError, ValueError):
        for line in MEMBERSHIP.read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                for top in {controllers, "cpu"} if controllers else {""}:  # v1 has either name
                    yield from (CGROUPS / top / group for group in (own, *own.parents))


def versions(accelerator: str) -> dict[str, str | None]:
    """Return the versions needed to reproduce a run. `git_commit` is the working folder's."""
    import torch

    commit = None
    with suppress(OSError, subprocess.SubprocessError):
        result = subprocess.run(
            ["git", "rev-parse", "HEAD"], capture_output=True, check=True, timeout=10
        )
        commit = result.stdout.decode().strip()
    hardware = f"{usable_cores()} cores of {cpu_name()}"
    return {
        "wgan": __version__,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "hardware": hardware if accelerator == "cpu" else f"{accelerator} with {hardware}",
        "git_commit": commit,
    }
