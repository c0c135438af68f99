import pytest
import torch

from tests.harness import gan_of
from wgan.parallel import products

CPU = torch.device("cpu")
AMD = "vendor_id: AuthenticAMD\nflags: avx512f avx512_bf16"


@pytest.fixture
def precision_on(tmp_path, monkeypatch):
    def call(about, device=CPU):
        monkeypatch.setattr(products, "CPU_INFO", tmp_path / "cpuinfo")
        if about:
            products.CPU_INFO.write_text(about)
        torch.set_float32_matmul_precision("high")
        products.choose_products(device)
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
    monkeypatch.setattr(products, "_keeps_digits", lambda: True)  # whichever CPU runs this test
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
