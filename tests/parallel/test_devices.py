"""Cards that this machine does not have, as torch would describe them."""

import os
import warnings
from types import SimpleNamespace

import pytest
import torch
from omegaconf import OmegaConf

from tests.harness import arguments, config_of, srun_task
from wgan import UserError
from wgan.parallel.context import DistributedContext
from wgan.parallel.devices import describe, layout_for, node_devices
from wgan.sweep.trial import slots
from wgan.system.machine import usable_cores
from wgan.system.seeding import seed_globals


@pytest.fixture
def cards(monkeypatch):
    def call(*capabilities, built=("sm_75", "sm_80", "sm_90a", "compute_120"), starts=True):
        def is_available():
            if not starts:
                warnings.warn("The NVIDIA driver on your system is too old. Please", stacklevel=1)
            return starts

        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(built))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda i: capabilities[i])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda i: f"Card {i}")

    return call


def test_gpus_that_are_not_there(refused, cards):
    refused("torch sees no GPU", "train", "device=cuda")
    cards((8, 0), (8, 0))
    refused("needs GPU 2, but torch sees only 2", "train", "parallel=ddp", "parallel.devices=3")


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_an_old_driver_or_card_is_named_with_the_way_out(refused, cards, device):
    cards((8, 0), starts=False)
    refused(
        "driver on your system is too old.*pytorch.org.*device=cpu", "train", f"device={device}"
    )
    cards((6, 1))
    refused(r"no kernels for GPU 0, the Card 0 \(sm_61\).*pytorch.org", "train", f"device={device}")


def test_only_the_chosen_cards_need_kernels(cards):
    cards((6, 1), (8, 6), (12, 1), (9, 0))
    config = config_of("device=auto", "parallel=dp", "parallel.devices=[1,2,3]")
    assert [device.index for device in node_devices(config)] == [1, 2, 3]
    cards((9, 4), built=["gfx942"])
    assert node_devices(config_of("device=auto")) == (torch.device("cuda", 0),)


def test_a_torch_without_cuda_beside_a_driver_is_named(wgan, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setattr("shutil.which", lambda name: name)
    result = wgan("train", *arguments("device=auto"))
    assert result.status == 0 and "this torch is built without CUDA" in result.output


def test_mps_is_one_gpu_without_float64(refused, monkeypatch):
    monkeypatch.setattr(torch.mps, "device_count", lambda: 1)
    assert node_devices(config_of("device=mps")) == (torch.device("mps", 0),)
    for word in "precision=fp64", "parallel=dp", "compile=true":
        refused("mps is one GPU without float64", "train", "device=mps", word)


@pytest.fixture
def rank_one(cards, monkeypatch):
    """The layout of the second of two ranks on a node, which sees the cards `visible`.

    `taken`: the card of rank 0."""
    monkeypatch.setattr(os, "environ", dict(os.environ))

    def call(visible, taken):
        cards(*[(8, 0)] * len(visible))
        monkeypatch.setattr(
            torch.cuda, "get_device_properties", lambda i: SimpleNamespace(uuid=visible[i])
        )
        context = DistributedContext(rank=1, world_size=2, local_rank=1, local_size=2)
        context.gather = lambda mine: [(0, 0, taken), mine]
        return layout_for(config_of("device=auto", "parallel=ddp"), context)

    return call


def test_a_rank_takes_its_own_gpu_whether_or_not_it_sees_the_others(rank_one):
    assert rank_one("ab", taken="a").device.index == 1 and "NCCL_P2P_DISABLE" not in os.environ
    alone = rank_one("b", taken="a")
    assert alone.device.index == 0 and not alone.context.shares_gpus
    assert os.environ["NCCL_P2P_DISABLE"] == "1"
    del os.environ["NCCL_P2P_DISABLE"]
    assert rank_one("cd", taken="a").device.index == 1 and "NCCL_P2P_DISABLE" in os.environ
    with pytest.raises(UserError, match="ranks 0, 1 would share GPUs"):
        rank_one("a", taken="a")


def test_gpus_without_a_rank_are_named(rank_one):
    config = config_of("device=auto", "parallel=ddp")
    assert "WARNING" not in describe(config, rank_one("ab", taken="a"))
    assert "has 4 GPUs, but 2 ranks" in describe(config, rank_one("abcd", taken="a"))


@pytest.mark.parametrize(
    ("variables", "sharing", "threads"),
    [
        ({}, 4, 4),
        (srun_task(1, SLURM_GTIDS="0,1", SLURM_CPUS_ON_NODE=6), 1, 3),
        (srun_task(1, SLURM_GTIDS="0,1", SLURM_CPUS_ON_NODE=64), 2, 8),
    ],
)
def test_tasks_share_out_the_cores(monkeypatch, variables, sharing, threads):
    config = config_of("threads=null")
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr("wgan.parallel.devices.usable_cores", lambda: 16)
    assert layout_for(config, DistributedContext(ranks_on_my_cpus=sharing)).threads == threads


def test_trials_on_the_cpu_count_its_cores(cards):
    cards(*[(8, 0)] * 7)
    assert [slots(OmegaConf.create({"device": d})) for d in ("auto", "cpu")] == [7, usable_cores()]


def test_each_gpu_gets_a_seed_of_its_own(monkeypatch):
    generators = [torch.Generator() for _ in range(3)]
    monkeypatch.setattr(torch.cuda, "default_generators", generators)
    seed_globals(5, [torch.device("cuda", index) for index in range(3)])
    assert [generator.initial_seed() for generator in generators] == [5, 6, 7]
