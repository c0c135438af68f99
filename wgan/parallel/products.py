"""Which library multiplies float32 matrices on a CPU.

PyTorch asks MKL, which runs at less than half of oneDNN's speed on an AMD CPU with AVX-512. The
only switch to oneDNN also permits it to round to bfloat16, which it does on AMX units alone.
"""

from pathlib import Path

import torch

CPU_INFO = Path("/proc/cpuinfo")
PROBE_SIDE = 128  # PyTorch keeps small products for itself


def choose_products(device: torch.device) -> None:
    """The quickest products that keep all of float32's digits. For the whole process."""
    about = CPU_INFO.read_text() if CPU_INFO.exists() else ""
    if device.type == "cpu" and "AuthenticAMD" in about and "amx_" not in about:
        torch.set_float32_matmul_precision("medium")
        if _keeps_digits():
            return
    torch.set_float32_matmul_precision("highest")


def _keeps_digits() -> bool:
    fine = torch.full((PROBE_SIDE, PROBE_SIDE), 1 + torch.finfo(torch.float32).eps)
    return torch.equal(fine @ torch.eye(PROBE_SIDE), fine)
