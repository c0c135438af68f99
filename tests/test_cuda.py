import pytest
import torch

from tests.harness import gan_of, gap, state, summary, trace_of

GPUS = torch.cuda.device_count()
pytestmark = pytest.mark.skipif(not GPUS, reason="needs a GPU")
two_gpus = pytest.mark.skipif(GPUS < 2, reason="needs two GPUs")


def test_the_gpu_runs_the_cpus_experiment():
    assert gap(trace_of("precision=fp64"), trace_of("precision=fp64", "device=cuda")) < 1e-8


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_step_does_not_synchronise(precision):
    gan = gan_of("device=cuda", f"precision={precision}")
    gan.step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        gan.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert abs(gan.costs()["cost/D"]) < 1e3


def test_cuda_graphs_match_the_eager_step():
    common = ("precision=fp64", "device=cuda", "parallel.micro_batch=5")
    assert gap(trace_of(*common), trace_of(*common, "compile=true")) < 1e-8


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


@two_gpus
@pytest.mark.parametrize("norm", ["group", "batch"])
def test_verify_passes_on_gpus(wgan, norm):
    result = wgan("verify", "data.download=false", f"model.generator.norm={norm}")
    assert result.status == 0 and "on GPUs" in result.output, result.output
