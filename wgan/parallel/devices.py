"""Chooses the devices and the thread count for a config on this machine."""

import os
import re
import shutil
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TypeVar

import torch
from filelock import BaseFileLock, FileLock, Timeout

from wgan import UserError
from wgan.config import Config
from wgan.parallel.context import DistributedContext
from wgan.parallel.rendezvous import name_ranks
from wgan.system import cluster
from wgan.system.files import cache_folder, require_locks
from wgan.system.machine import cpu_name, usable_cores

CPU_WORKERS = 2
OTHER_TORCH = "https://pytorch.org/get-started lists the builds of torch"
T = TypeVar("T")


@dataclass(frozen=True)
class Layout:
    devices: tuple[torch.device, ...]  # this process's devices; the weights are on the first
    threads: int
    context: DistributedContext

    @property
    def device(self) -> torch.device:
        return self.devices[0]

    @property
    def count(self) -> int:
        """The number of devices over all nodes."""
        return len(self.devices) * self.context.world_size

    def run_in_threads(self, calls: Sequence[Callable[[], T]]) -> list[T]:
        """Run each call in its device's thread. The threads last as long as the layout."""
        running = [thread.submit(call) for thread, call in zip(self._threads, calls, strict=False)]
        wait(running)
        return [future.result() for future in running]

    @cached_property
    def _threads(self) -> list[ThreadPoolExecutor]:
        return [ThreadPoolExecutor(1, "wgan", _enter, (d, self.threads)) for d in self.devices]


def _enter(device: torch.device, threads: int) -> None:
    """Set up a device's thread. OpenMP's thread count and the current GPU are local to a thread."""
    torch.set_num_threads(threads)
    if device.type == "cuda":
        torch.accelerator.set_device_index(device.index)


def layout_for(config: Config, context: DistributedContext) -> Layout:
    """Return this process's devices and threads. Under `ddp`, all ranks must call this together."""
    ddp = config.parallel.name == "ddp"
    devices = (_rank_device(config, context),) if ddp else node_devices(config)
    cores = usable_cores() // context.ranks_on_my_cpus
    cores = min(cores, cluster.srun_cpus() or cores)  # not every SLURM binds its tasks to cores
    threads = config.threads or max(1, cores // len(devices))
    if config.parallel.exact:
        threads = 1  # the thread count decides the order of a kernel's sums
    return Layout(devices, threads, context)


def _rank_device(config: Config, context: DistributedContext) -> torch.device:
    device = node_devices(config, context.local_size)[context.local_rank]
    # A rank that sees only its own GPU calls it cuda:0, so GPUs are compared by UUID.
    gpus = range(torch.cuda.device_count() if device.type == "cuda" else 0)
    visible = [str(torch.cuda.get_device_properties(index).uuid) for index in gpus]
    taken = context.gather((context.node, device.index, visible[device.index]) if visible else None)
    shared = [rank for rank, card in enumerate(taken) if card and taken.count(card) > 1]
    if shared and not isinstance(config.parallel.devices, tuple):
        raise UserError(
            f"{name_ranks(shared)} would share GPUs, since a node has more ranks than GPUs. "
            "Start one rank for each GPU, or use device=cpu."
        )
    context.shares_gpus = bool(shared)
    if any(node == context.node and uuid not in visible for node, _, uuid in filter(None, taken)):
        # NCCL's direct copies fail between GPUs that SLURM hides from each other.
        os.environ.setdefault("NCCL_P2P_DISABLE", "1")
    return device


def device_type(requested: str) -> str:
    """Resolve the `device` key.

    `auto` is CUDA if there is a card, even one that torch cannot use.
    """
    if requested == "auto":
        return "cuda" if torch.cuda.device_count() else "cpu"
    if requested != "cpu" and not torch.get_device_module(requested).device_count():
        raise UserError(
            f"device={requested}, but torch sees no GPU of that kind. "
            f"{_build_note() or 'Check the driver.'} Or use device=cpu."
        )
    return requested


def one_device(name: str) -> torch.device:
    """Return the device that `--device` or `wgan.load` names."""
    found = re.fullmatch(r"(auto|cpu|mps|cuda)(?::(\d+))?", name)
    if not found:
        raise UserError(f"the device must be auto, cpu, mps, cuda or cuda:INDEX, not {name!r}.")
    return _devices(device_type(found[1]), [int(found[2] or 0)])[0]


def node_devices(config: Config, workers: int | None = None) -> tuple[torch.device, ...]:
    """Return this node's devices. `workers` is how many processes a launcher has started on it."""
    strategy, requested, kind = (
        config.parallel.name,
        config.parallel.devices,
        device_type(config.device),
    )
    gpus = 0 if kind == "cpu" else torch.get_device_module(kind).device_count()
    beyond_mps = strategy != "single" or config.precision == "fp64" or config.compile is True
    if kind == "mps" and beyond_mps:
        raise UserError(
            "device=mps is one GPU without float64 or graphs. Use parallel=single, compile=false "
            "and another precision than fp64, or device=cpu."
        )
    if isinstance(requested, str):
        if strategy != "single":
            raise UserError(
                "parallel.devices=free, which sweep=side_by_side sets, takes one device. "
                f"Use parallel=single, or for parallel={strategy} sweep with -m instead."
            )
        requested = (_free_gpu(gpus)[0],) if kind == "cuda" else 1
    if isinstance(requested, tuple) and not gpus:
        cause = "device=cpu" if config.device == "cpu" else "torch sees no GPU"
        raise UserError(
            f"parallel.devices={list(requested)} names GPUs, but {cause}. "
            "Give a count of CPU workers."
        )
    if requested is None:
        requested = workers or (1 if strategy == "single" else gpus or CPU_WORKERS)
    indices = requested if isinstance(requested, tuple) else range(requested)
    if strategy == "single" and len(indices) > 1:
        raise UserError(
            f"parallel.devices is {len(indices)}, but parallel=single runs on one. "
            "Add parallel=dp or parallel=ddp."
        )
    if workers and workers != len(indices):
        raise UserError(
            f"parallel.devices is {len(indices)}, but the launcher has started {workers} ranks on "
            "this node. Make the two match, or leave parallel.devices out."
        )
    if workers and gpus and not isinstance(requested, tuple):  # a rank may see only its own GPU
        return _devices(kind, [index % gpus for index in indices])
    return _devices(kind, indices)


def describe(config: Config, layout: Layout) -> str:
    unit = {"single": "device", "dp": "replica", "ddp": "worker"}[config.parallel.name]
    strategy = f"{config.parallel.name}, exact" if config.parallel.exact else config.parallel.name
    if layout.device.type == "cpu":
        place, backend = f"the CPU with {_count(layout.threads, 'thread')} each", "gloo"
    else:
        local = layout.context.local_size if config.parallel.name == "ddp" else None
        names = ", ".join(map(str, dict.fromkeys(node_devices(config, local))))
        place, backend = f"{names} ({device_name(layout.device)})", "NCCL"
    line = f"{strategy}: {_count(layout.count, unit)} on {place}"
    if config.parallel.name == "ddp":
        line += f", {backend}, {_count(layout.context.node_count, 'node')}"
    line += f"; {config.precision}, global batch {config.train.batch_size}"
    notes = _build_note() if config.device == "auto" else None, _idle_note(config, layout)
    return "\nWARNING: ".join([line, *filter(None, notes)])


def hardware(layout: Layout) -> str:
    """Describe everything that decides how this process rounds."""
    if layout.device.type == "cpu":
        instructions = torch.backends.cpu.get_cpu_capability()
        device = f"{cpu_name()} ({instructions}, {_count(layout.threads, 'thread')})"
    else:
        device = device_name(layout.device)
    return f"{device} with torch {torch.__version__}"


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _build_note() -> str | None:
    if not torch.backends.cuda.is_built() and shutil.which("nvidia-smi"):
        return f"There is an NVIDIA driver, but this torch is built without CUDA: {OTHER_TORCH}."
    return None


def _idle_note(config: Config, layout: Layout) -> str | None:
    every_gpu = config.parallel.name == "ddp" and config.parallel.devices is None
    ranks = layout.context.local_size
    if every_gpu and layout.device.type == "cuda" and (gpus := torch.cuda.device_count()) > ranks:
        return f"this node has {gpus} GPUs, but {_count(ranks, 'rank')}. Start one for each GPU."
    return None


def _devices(kind: str, indices: Sequence[int]) -> tuple[torch.device, ...]:
    if kind == "cpu":
        return (torch.device("cpu"),) * len(indices)
    if max(indices) >= (gpus := torch.get_device_module(kind).device_count()):
        raise UserError(
            f"this needs GPU {max(indices)}, but torch sees only {gpus}, counted from 0. "
            "Ask for fewer in parallel.devices, or use device=cpu."
        )
    if kind == "cuda":
        _require_driver()
        for index in indices:
            _require_kernels(index)
    return tuple(torch.device(kind, index) for index in indices)


def _require_driver() -> None:
    """Check that CUDA starts. torch counts cards through NVML, which works without CUDA."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        if torch.cuda.is_available():
            return
    said = f" ({str(caught[0].message).partition('. ')[0]})" if caught else ""
    raise UserError(
        f"there is a GPU, but CUDA does not start{said}. As a rule the driver is too old for this "
        f"torch, which needs CUDA {torch.version.cuda}. Update the driver, or install a torch for "
        f"the CUDA version that nvidia-smi shows ({OTHER_TORCH}). Or use device=cpu."
    )


def _require_kernels(index: int) -> None:
    """Check that torch has kernels for this GPU.

    A binary (sm_) runs on later cards of its generation, and PTX (compute_) on all later cards.
    """
    with warnings.catch_warnings(action="ignore"):  # torch's own warning is a page long
        built, card = torch.cuda.get_arch_list(), torch.cuda.get_device_capability(index)
    found = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(built))  # empty in a ROCm build
    if found and not any(
        (int(major), int(minor)) <= card and (form == "compute" or int(major) == card[0])
        for form, major, minor in found
    ):
        raise UserError(
            f"this torch has no kernels for GPU {index}, the {torch.cuda.get_device_name(index)} "
            f"(sm_{card[0]}{card[1]}), only for {', '.join(built)}. Install a torch that has: for "
            f"an old card, one for an older CUDA ({OTHER_TORCH}). Or choose other cards with "
            "parallel.devices=[INDEX], or use device=cpu."
        )


@cache
def _free_gpu(gpus: int) -> tuple[int, BaseFileLock]:
    """Lock the first GPU that no other such run has locked. `cache` keeps the lock alive."""
    _require_driver()
    folder = cache_folder() / "gpus"
    require_locks(folder)
    locks = [FileLock(folder / f"{torch.cuda.get_device_properties(i).uuid}") for i in range(gpus)]
    for index, lock in enumerate(locks):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        return index, lock
    raise UserError(
        f"parallel.devices=free: all {gpus} GPUs are held by other runs. "
        "Wait for one, or run fewer trials at once."
    )
