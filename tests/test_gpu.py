import os

import numpy as np
import pytest
import torch

import wgan as package
from tests.harness import (
    TRAIN,
    USUAL,
    arguments,
    gan_of,
    gap,
    net,
    new_job,
    srun_task,
    state,
    summary,
    trace_of,
)
from wgan.core import optim

GPUS = torch.cuda.device_count()
pytestmark = pytest.mark.skipif(not GPUS, reason="needs a GPU")


@pytest.mark.parametrize("networks", [(), USUAL], ids=["default", "usual"])
def test_the_gpu_runs_the_cpus_experiment(networks):
    words = ("precision=fp64", *networks)
    assert gap(trace_of(*words), trace_of(*words, "device=cuda")) < 1e-8


@pytest.mark.parametrize(
    "precision", ["fp32", "fp32 compile=false", "bf16", "fp16 train.optimizer=adam"]
)
def test_a_step_does_not_synchronise(precision):
    gan = gan_of("device=cuda", *f"precision={precision}".split())
    gan.step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        gan.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert abs(gan.costs()["cost/D"]) < 1e3


@pytest.mark.parametrize(
    "extra", ["", "loss=clip", "model.conditional=true train.augment=[flip,color,shift]"]
)
def test_the_defaults_repeat_bit_for_bit(extra):
    words = ("device=cuda", "train.batch_size=256", *extra.split())
    assert gap(trace_of(*words), trace_of(*words)) == 0


# Rates that float32 holds exactly, since a graph has them in that.
FALLING = "train.iterations=8 train.lr=0.00390625 train.generator_lr_factor=0.5 train.decay=1"
FALLING += " train.settle=0 train.average=0.0625 precision=fp64 device=cuda"


@pytest.mark.parametrize(
    "extra",
    [
        "",
        "model.critic.norm=spectral",
        "train.optimizer=rmsprop",
        " ".join(USUAL),
        net("critic", "PowerIterating"),
    ],
)
def test_a_cuda_graph_is_the_eager_step(extra):
    words = (*FALLING.split(), *extra.split())
    assert gap(trace_of(*words), trace_of(*words, "compile=true")) < 1e-8


def test_a_cuda_graph_on_nccl_is_the_eager_step(train):
    eager = train(*FALLING.split(), folder="a")
    assert gap(state(eager), state(train(*FALLING.split(), "compile=true", "parallel=ddp"))) < 1e-8


@pytest.mark.parametrize(
    "extra",
    [
        "",
        "parallel=ddp model.generator.norm=batch",
        "precision=bf16 loss=clip",
        f"parallel=ddp precision=bf16 {' '.join(USUAL)}",
    ],
)
def test_the_default_is_one_graph(train, extra):
    assert "replays one graph" in (train("device=cuda", *extra.split()) / "train.log").read_text()


@pytest.mark.parametrize(
    ("critic", "cause"),
    [
        ("RandomSlope", "the critic draws random numbers"),
        ("Copying", "the networks or the loss wait for the GPU"),
        ("Synchronizing", "CUDA cannot capture it"),
    ],
)
def test_what_cannot_be_captured_trains_eagerly(start, train, critic, cause):
    words = ("device=cuda", net("critic", critic), "train.optimizer=adam", "train.lr=1e-4")
    # A new process, since a failed capture could spoil CUDA for later tests.
    output = start(*TRAIN, *arguments(*words, "hydra.run.dir=auto")).succeed()
    assert f"without a graph, since {cause}" in output
    assert gap(state("auto"), state(train(*words, "compile=false"))) < 1e-5


@pytest.mark.parametrize("recipe", ["train.batch_size=256", "experiment=photos_gpu"])
def test_muons_streams_give_the_bits_of_one(monkeypatch, recipe):
    words = ("device=cuda", recipe)
    expected = trace_of(*words)
    monkeypatch.setattr(optim, "_stream", lambda device, _: torch.cuda.current_stream(device))
    assert gap(expected, trace_of(*words)) == 0


def test_sixteen_bits_on_the_gpu_are_the_cpus(train):
    np.save("fields.npy", np.random.default_rng(0).normal(size=(12, 2, 16, 16)))
    words = ("data=array", "data.root=fields.npy", "data.size=16", "precision=fp64")
    assert gap(state(train(*words)), state(train(*words, "device=cuda", folder="gpu"))) < 1e-8


def test_noise_is_the_same_on_every_gpu():
    words = (
        "device=cuda",
        "precision=fp64",
        net("generator", "Noisy"),
        net("critic", "RandomSlope"),
    )
    assert gap(trace_of(*words), trace_of(*words, "parallel=dp")) < 1e-8


def test_a_model_gives_the_cpus_samples(train):
    run = train()
    on_gpu = package.load(run, device="cuda")
    torch.testing.assert_close(on_gpu.sample(4), package.load(run).sample(4), rtol=0, atol=1e-2)
    assert on_gpu.critic(on_gpu.generator(torch.randn(2, 14, device="cuda"))).is_cuda


@pytest.mark.skipif(GPUS < 2, reason="needs two GPUs")
def test_tasks_that_each_see_one_gpu_train_as_single_does(start, train):
    words = ("device=cuda", "precision=fp64")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
    tasks = [
        start(
            *TRAIN,
            *arguments(*words, "parallel=ddp", "hydra.run.dir=two"),
            env=os.environ | srun_task(rank, job=new_job(), CUDA_VISIBLE_DEVICES=visible[rank]),
        )
        for rank in (0, 1)
    ]
    assert "NCCL" in "".join(task.succeed() for task in tasks)
    assert gap(state(train(*words)), state("two")) < 1e-8


def test_an_exact_run_on_nccl_has_singles_bits_and_opens_on_a_cpu(train):
    common = (
        "device=cuda",
        "parallel.exact=true",
        "parallel.micro_batch=4",
        "log.evaluate_every=4",
    )
    single, ddp = train(*common, folder="a"), train(*common, "parallel=ddp", folder="b")
    assert gap(state(single), state(ddp)) == 0
    assert summary(ddp)["devices"] == GPUS
    assert not any(tensor.is_cuda for tensor in state(ddp).values())


def test_the_usual_networks_pass_verify(wgan):
    result = wgan("verify", "data.download=false", "train.batch_size=8", *USUAL)
    assert result.status == 0 and "the GPU against the CPU" in result.output, result.output
