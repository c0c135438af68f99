import sys
from pathlib import Path

import pytest
import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from tests.harness import arguments, net
from wgan import machine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="quotas are Linux's")
ONE_CORE, NO_QUOTA = "100000 100000", "max 100000"


@pytest.fixture
def thread_counts(wgan, monkeypatch):
    """Those that any layer ran with, in a command that starts with `chosen` threads."""

    def call(quota, chosen, *words):
        monkeypatch.setattr(machine, "CPU_QUOTA", Path("cpu.max"))
        machine.CPU_QUOTA.write_text(quota)
        torch.set_num_threads(chosen)
        seen = set()
        with register_module_forward_pre_hook(lambda *_: seen.add(torch.get_num_threads())):
            result = wgan(*words)
        assert result.status == 0, result.output
        return seen

    return call


@pytest.mark.parametrize("command", [("sample", "--out", "a.npz"), ("evaluate", "--count", 20)])
def test_using_a_model_keeps_to_a_quota_and_to_a_lower_choice(train, thread_counts, command):
    run = train()
    assert thread_counts(ONE_CORE, 8, *command, run) == {1}
    assert thread_counts(NO_QUOTA, 1, *command, run) == {1}


@pytest.mark.parametrize(
    "command",
    [("train", net("critic", "Mixing")), ("verify", "parallel=dp", "parallel.devices=2")],
    ids=["train", "verify"],
)
def test_probing_the_networks_keeps_to_a_quota(thread_counts, command):
    assert thread_counts(ONE_CORE, 8, command[0], *arguments(*command[1:])) == {1}
