import sys
from pathlib import Path

import pytest
import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from tests.harness import arguments, net
from wgan.system import machine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="quotas are Linux's")
ONE_CORE, NO_QUOTA = "100000 100000", "max 100000"


@pytest.fixture
def cgroups(monkeypatch):
    """Files as the kernel shows them: the process's groups, and what is in their folders."""

    def call(membership, files):
        monkeypatch.setattr(machine, "MEMBERSHIP", Path("cgroup"))
        monkeypatch.setattr(machine, "CGROUPS", Path("groups"))
        machine.MEMBERSHIP.write_text(membership + "\n")
        for name, content in files.items():
            (machine.CGROUPS / name).parent.mkdir(parents=True, exist_ok=True)
            (machine.CGROUPS / name).write_text(content + "\n")

    return call


def v1(group, quota):
    return {f"{group}/cpu.cfs_quota_us": str(quota), f"{group}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": NO_QUOTA}, 2),
        ("0::/a/b:c", {"a/cpu.max": "400000 100000", "a/b:c/cpu.max": "1000 100000"}, 1),
        ("0::/a", {"a/cpu.max": NO_QUOTA, "b/cpu.max": ONE_CORE}, 16),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("3:cpu,cpuacct:/docker/id\n0::/", v1("cpu", 200000), 2),
        ("3:cpu,cpuacct:/", v1("cpu,cpuacct", 200000), 2),
        ("", {"cpu.max": ONE_CORE}, 1),
        ("1:cpu:/a/b", v1("cpu", -1) | v1("cpu/a", 300000) | v1("cpu/a/b", -1), 3),
        ("3:cpuset:/a\n1:cpu:/", v1("cpu", -1) | v1("cpu/a", 100000), 16),
    ],
)
def test_the_lowest_quota_over_the_process_counts(cgroups, monkeypatch, membership, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(10**6, 10**6 + 16)))
    cgroups(membership, files)
    assert machine.usable_cores() == cores


@pytest.fixture
def thread_counts(wgan, cgroups):
    """Those that any layer ran with, in a command that starts with `chosen` threads."""

    def call(quota, chosen, *words):
        cgroups("0::/", {"cpu.max": quota})
        torch.set_num_threads(chosen)
        seen = set()
        with register_module_forward_pre_hook(lambda *_: seen.add(torch.get_num_threads())):
            result = wgan(*words)
        assert result.status == 0, result.output
        return seen

    return call


@pytest.mark.parametrize("command", [("sample", "--out", "a.npz"), ("evaluate", "--count", 20)])
def test_using_a_model_keeps_to_a_quota_and_to_a_lower_choice(run, thread_counts, command):
    assert thread_counts(ONE_CORE, 8, *command, run) == {1}
    assert thread_counts(NO_QUOTA, 1, *command, run) == {1}


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [("train", net("critic", "Mixing")), ("verify", "parallel=dp", "parallel.devices=2")],
    ids=["train", "verify"],
)
def test_probing_the_networks_keeps_to_a_quota(thread_counts, command):
    assert thread_counts(ONE_CORE, 8, command[0], *arguments(*command[1:])) == {1}
