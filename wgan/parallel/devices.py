"""What runs where: the devices and threads that a config gets on this machine."""

import os
from dataclasses import dataclass
from functools import cache

import torch
from filelock import BaseFileLock, FileLock, Timeout

from wgan.config import Config
from wgan.errors import UserError
from wgan.files import cache_folder, writing
from wgan.machine import keep_freed_memory, usable_cores
from wgan.parallel.products import choose_products
from wgan.parallel.world import World

CPU_WORKERS = 2


@dataclass(frozen=True)
class Layout:
    devices: tuple[torch.device, ...]  # those of this process; the weights are on the first
    threads: int
    world: World

    @property
    def device(self) -> torch.device:
        return self.devices[0]

    @property
    def count(self) -> int:
        """Devices over all nodes."""
        return len(self.devices) * self.world.size


def node_devices(config: Config, workers: int | None = None) -> tuple[torch.device, ...]:
    """The devices of this node. `workers`: how many processes a launcher has started on it."""
    mode, asked, gpus = config.parallel.name, config.parallel.devices, torch.cuda.device_count()
    if config.device == "cuda" and not gpus:
        raise UserError("device=cuda, but torch sees no GPU. Check the driver, or use device=cpu.")
    on_gpus = gpus > 0 and config.device != "cpu"
    if isinstance(asked, str):
        if mode != "single":
            raise UserError(
                "parallel.devices=free, which sweep=side_by_side sets, takes one device. "
                f"Use parallel=single, or for parallel={mode} sweep with -m instead."
            )
        asked = (_free_gpu(gpus)[0],) if on_gpus else 1
    if isinstance(asked, tuple) and not on_gpus:
        cause = "device=cpu" if gpus else "torch sees no GPU"
        raise UserError(
            f"parallel.devices={list(asked)} names GPUs, but {cause}. Give a count of CPU workers."
        )
    if asked is None:
        asked = workers or (1 if mode == "single" else gpus if on_gpus else CPU_WORKERS)
    indices = asked if isinstance(asked, tuple) else range(asked)
    if mode == "single" and len(indices) > 1:
        raise UserError(
            f"parallel.devices is {len(indices)}, but parallel=single runs on one. "
            "Add parallel=dp or parallel=ddp."
        )
    if workers and workers != len(indices):
        raise UserError(
            f"parallel.devices is {len(indices)}, but torchrun started {workers} workers on this "
            "node. Make it match --nproc-per-node, or leave it out."
        )
    if on_gpus and max(indices) >= gpus:
        raise UserError(
            f"parallel.devices needs GPU {max(indices)}, but torch sees only {gpus}, counted from "
            "0. Ask for fewer, or use device=cpu."
        )
    return tuple(torch.device("cuda", i) if on_gpus else torch.device("cpu") for i in indices)


def check_batch(config: Config, devices: int) -> None:
    if config.train.batch_size < devices and not config.parallel.exact:
        raise UserError(
            f"train.batch_size is {config.train.batch_size}, fewer samples than the {devices} "
            f"devices. It is the global batch: make it at least {devices}, or use fewer devices."
        )


def configure_process(config: Config, world: World) -> Layout:
    """Take this process's place, and set the process-wide switches of torch to match."""
    ddp = config.parallel.name == "ddp"
    devices = node_devices(config, world.local_size if ddp else None)
    threads = config.threads or max(1, usable_cores() // len(devices))
    if config.parallel.exact:
        threads = 1  # the thread count decides the order of a kernel's sums
    torch.set_num_threads(threads)
    keep_freed_memory()
    layout = Layout((devices[world.local_rank],) if ddp else devices, threads, world)
    choose_products(layout.device)
    if layout.device.type == "cuda":
        _set_up_cuda(config, layout.device)
    return layout


def describe(config: Config, layout: Layout) -> str:
    unit = {"single": "device", "dp": "replica", "ddp": "worker"}[config.parallel.name]
    mode = f"{config.parallel.name}, exact" if config.parallel.exact else config.parallel.name
    if layout.device.type == "cuda":
        local = layout.world.local_size if config.parallel.name == "ddp" else None
        names = ", ".join(map(str, node_devices(config, local)))
        place, backend = f"{names} ({torch.cuda.get_device_name(layout.device)})", "NCCL"
    else:
        place, backend = f"the CPU with {_count(layout.threads, 'thread')} each", "gloo"
    line = f"{mode}: {_count(layout.count, unit)} on {place}"
    if config.parallel.name == "ddp":
        line += f", {backend}, {_count(layout.world.size // layout.world.local_size, 'node')}"
    return f"{line}; {config.precision}, global batch {config.train.batch_size}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _set_up_cuda(config: Config, device: torch.device) -> None:
    exact = config.parallel.exact
    if exact:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.cuda.set_device(device)
    torch.use_deterministic_algorithms(exact)
    torch.backends.cudnn.benchmark = config.cuda.autotune and not exact
    torch.backends.cudnn.allow_tf32 = config.cuda.tf32 and not exact
    torch.backends.cuda.matmul.allow_tf32 = config.cuda.tf32 and not exact


@cache
def _free_gpu(gpus: int) -> tuple[int, BaseFileLock]:
    """The first GPU that no other process holds this way. The cache keeps its lock alive."""
    folder = cache_folder() / "gpus"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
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
