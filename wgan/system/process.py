"""The process-wide settings of torch and the allocator. No other module changes them."""

import ctypes
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch

from wgan.system.machine import CPU_INFO, usable_cores
from wgan.system.seeding import globals_restored

PROBE_SIDE = 128  # large enough that PyTorch passes the product to a library


def configure(
    device: torch.device,
    threads: int | None = None,
    *,
    exact: bool = False,
    tf32: bool = False,
    autotune: bool = False,
) -> None:
    torch.set_num_threads(threads or min(torch.get_num_threads(), usable_cores()))
    torch.set_default_dtype(torch.float32)
    torch.set_grad_enabled(True)
    keep_freed_memory()
    choose_products(device)
    # The fused attention kernels have no second derivative.
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
    # DDP says this of a convolution with one input channel, whose stride there means nothing.
    warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # makes cuBLAS deterministic
        torch.accelerator.set_device_index(device.index)
        # Autograd's thread warns if it starts with a matrix product, and then sets the context.
        warnings.filterwarnings("ignore", "Attempting to run cuBLAS, but there was no current CUDA")
        torch.use_deterministic_algorithms(exact)
        torch.backends.cudnn.benchmark = autotune and not exact
        torch.backends.cudnn.deterministic = not torch.backends.cudnn.benchmark
        torch.backends.cudnn.allow_tf32 = tf32 and not exact
        torch.backends.cuda.matmul.allow_tf32 = tf32 and not exact


def configure_for_use() -> None:
    """Configure the process for using a trained model. torch's own thread count ignores quotas."""
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    torch.backends.cudnn.allow_tf32 = False
    keep_freed_memory(large=True)


@contextmanager
def restored() -> Iterator[None]:
    """Suspend the caller's inference mode and autocast, and later undo `configure` and seeding.

    The allocator's settings cannot be read, so it goes on keeping small tensors' memory.
    """
    backends, cuda, cudnn = torch.backends, torch.backends.cuda, torch.backends.cudnn
    used = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with ExitStack() as undo:
        undo.callback(keep_freed_memory)
        undo.enter_context(globals_restored([torch.device("cuda", i) for i in used]))
        # Callbacks run in reverse order, and TF32's older switches also set the newer ones.
        parts = cuda.matmul, cudnn.conv, cudnn.rnn, backends.mkldnn.matmul  # type: ignore[attr-defined]
        for part in parts:
            undo.callback(setattr, part, "fp32_precision", part.fp32_precision)
        with suppress(RuntimeError):  # the older ones fail once the newer ones were set
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        for name in "benchmark", "deterministic":
            undo.callback(setattr, cudnn, name, getattr(cudnn, name))
        for kernel in "flash", "mem_efficient", "cudnn":
            enabled = getattr(cuda, f"{kernel}_sdp_enabled")()
            undo.callback(getattr(cuda, f"enable_{kernel}_sdp"), enabled)
        undo.callback(
            torch.use_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        undo.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        if used:
            undo.callback(torch.cuda.set_device, torch.cuda.current_device())
        undo.enter_context(torch.inference_mode(False))
        for kind in "cpu", "cuda":
            undo.callback(torch.set_autocast_enabled, kind, torch.is_autocast_enabled(kind))
            torch.set_autocast_enabled(kind, False)
        yield


def keep_freed_memory(large: bool = False) -> None:
    """Have glibc reuse freed tensors' pages. Otherwise every step faults them all in again.

    `large` includes tensors over 32 MB. That suits networks on a CPU, whose sizes repeat. Without
    it, they go back to the system when freed.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, most_mappings = -1, -3, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 << 20)  # glibc's maximum
        libc.mallopt(trim_threshold, -1 if large else 1 << 30)
        libc.mallopt(most_mappings, 0 if large else 65536)
        libc.malloc_trim(0)


def choose_products(device: torch.device) -> None:
    """Choose the fastest library for float32 matrix products that keeps all their digits.

    PyTorch uses MKL, which runs at less than half of oneDNN's speed on an AMD CPU with AVX-512. The
    only switch to oneDNN also permits it to round to bfloat16, which it does only on AMX units.
    """
    about = CPU_INFO.read_text() if CPU_INFO.exists() else ""
    if device.type == "cpu" and "AuthenticAMD" in about and "amx_" not in about:
        torch.set_float32_matmul_precision("medium")
        if _keeps_digits():
            return
    torch.set_float32_matmul_precision("highest")


def _keeps_digits() -> bool:
    fine = torch.full((PROBE_SIDE, PROBE_SIDE), 1 + torch.finfo(torch.float32).eps)
    return torch.equal(fine @ torch.eye(PROBE_SIDE), fine)
