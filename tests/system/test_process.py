import pytest
import torch

from tests.harness import FRESH_PYTHON, config_of, gan_of, net
from wgan.system import process

CPU = torch.device("cpu")
AMD = "vendor_id: AuthenticAMD\nflags: avx512f avx512_bf16"


@pytest.fixture
def precision_on(tmp_path, monkeypatch):
    def call(about, device=CPU):
        monkeypatch.setattr(process, "CPU_INFO", tmp_path / "cpuinfo")
        if about:
            process.CPU_INFO.write_text(about)
        torch.set_float32_matmul_precision("high")
        process.choose_products(device)
        return torch.get_float32_matmul_precision()

    yield call
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(
    ("about", "device", "expected"),
    [
        (AMD, "cpu", "medium"),
        (AMD, "cuda", "highest"),
        (f"{AMD} amx_bf16", "cpu", "highest"),
        ("vendor_id: GenuineIntel\nflags: avx512f", "cpu", "highest"),
        (None, "cpu", "highest"),
    ],
)
def test_only_an_amd_cpu_without_amx_leaves_mkl(precision_on, monkeypatch, about, device, expected):
    monkeypatch.setattr(process, "_keeps_digits", lambda: True)  # whichever CPU runs this test
    assert precision_on(about, torch.device(device)) == expected


def test_products_that_round_are_not_taken(precision_on):
    with torch.autocast("cpu", torch.bfloat16):
        assert precision_on(AMD) == "highest"


@pytest.mark.parametrize("seed", range(20))
def test_a_runs_products_keep_all_digits_at_any_shape(seed):
    gan_of()
    torch.manual_seed(seed)
    rows, inner, columns = (2 ** (10 * torch.rand(3))).int().tolist()
    a, b = torch.randn(2, rows, inner), torch.randn(2, columns, inner).mT
    exact = a.double() @ b.double()
    # Rounding to bfloat16 would be off by a hundred times this.
    limit = {"rtol": 0, "atol": 2e-5 * inner**0.5, "check_dtype": False}
    torch.testing.assert_close(a @ b, exact, **limit)
    torch.testing.assert_close(a[0] @ b[0], exact[0], **limit)


UNTOUCHED = """
import ctypes, sys, torch
calls = []
real = ctypes.CDLL
ctypes.CDLL = lambda *given, **named: calls.append(given) or real(*given, **named)
import wgan
wgan.load(sys.argv[1], trust=True).sample(2)
assert torch.get_float32_matmul_precision() == "highest" and torch.backends.cuda.flash_sdp_enabled()
assert (None,) not in calls
"""


def test_importing_and_loading_change_nothing_for_the_process(train, start):
    start(*FRESH_PYTHON, "-c", UNTOUCHED, train(net("generator", "Generator"))).succeed()


@pytest.mark.parametrize(
    ("overrides", "quick"),
    [
        ("", False),
        ("cuda.tf32=true cuda.autotune=true", True),
        ("cuda.tf32=true cuda.autotune=true parallel.exact=true", False),
    ],
)
def test_a_gpu_is_exact_unless_it_is_told_otherwise(monkeypatch, overrides, quick):
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda _: None)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    cudnn = torch.backends.cudnn
    cudnn.allow_tf32 = True  # torch's default, which a command in an earlier test has changed
    with process.restored():
        config = config_of(*overrides.split())
        process.configure(torch.device("cuda", 0), exact=config.parallel.exact, **dict(config.cuda))
        found = cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32, cudnn.benchmark
        assert (*found, not cudnn.deterministic) == (quick,) * 4
    assert cudnn.allow_tf32 and not torch.are_deterministic_algorithms_enabled()
