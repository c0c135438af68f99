"""The processes of a job, and the few things that they do together."""

import atexit
import gc
import os
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist

# DDP imports it later, when its default arguments would bind the job's group, and keep it for ever.
import torch.distributed.nn.functional
from torch import Tensor

T = TypeVar("T")


@dataclass
class World:
    """Without arguments: this process alone, where every operation is trivial."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    _groups: dict[str, Any] = field(default_factory=dict)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank. It travels over gloo and waits for no GPU."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def broadcast(self, value: T, source: int) -> T:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, source)
        return box[0]

    def vote(self, yes: bool) -> Callable[[], bool]:
        """Start asking whether any rank says yes. Calling the result waits for the answer."""
        if self.size == 1:
            return lambda: yes
        count = torch.tensor([int(yes)])
        work = dist.all_reduce(count, async_op=True)
        return lambda: work.wait() and bool(count)

    def sum_(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor, group=self.group(tensor.device))
        return tensor

    def group(self, device: torch.device) -> Any:
        """The process group for tensors on `device`: NCCL on GPUs, gloo on CPUs."""
        if device.type not in self._groups:
            backend = "nccl" if device.type == "cuda" else "gloo"
            self._groups[device.type] = dist.new_group(backend=backend)
        return self._groups[device.type]

    def leave(self) -> None:
        """End gloo's threads. One that frees a tensor while Python shuts down aborts it."""
        self._groups.clear()
        gc.collect()  # DDP holds its group in a cycle
        if dist.is_initialized():
            dist.destroy_process_group()


@cache
def join(store_file: str | None = None) -> World:
    """Join the job that the launcher's variables describe, through a file or its TCP store."""
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    rank, size, local_rank, local_size = (int(os.environ[name]) for name in names)
    if store_file is None:
        shared, _, _ = next(dist.rendezvous("env://"))
        store: dist.Store = dist.PrefixStore(_attempt(shared, rank, size), shared)
    else:
        store = dist.FileStore(store_file, size)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    world = World(rank, size, local_rank, local_size)
    atexit.register(world.leave)
    return world


def _attempt(store: dist.Store, rank: int, size: int) -> str:
    """A name that the workers of this start share, and no earlier ones.

    torchrun keeps its store over restarts, so dead workers' addresses are still in it, and the
    nodes may not agree on how many restarts there were.
    """
    name = uuid.uuid4().hex
    if rank > 0:
        store.set(f"wgan/hello/{rank}", name)
        name = store.get(f"wgan/reply/{name}").decode()
        store.add(f"wgan/joined/{name}", 1)
        return name
    while store.add(f"wgan/joined/{name}", 0) < size - 1:
        for other in range(1, size):
            store.set(f"wgan/reply/{store.get(f'wgan/hello/{other}').decode()}", name)
        time.sleep(0.02)
    return name
