"""The processes of a job, and the few things that they do together."""

import atexit
import gc
import os
import sys
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

# DDP imports it later, when its default arguments would bind the job's group, and keep it for ever.
import torch.distributed.nn.functional
from torch import Tensor

from wgan.parallel.watchdog import STARTING_SECONDS, Watchdog

T = TypeVar("T")
# A rank that is alive may take any time, as in an evaluation. The watchdog finds one that is not.
PATIENCE = timedelta(days=1)
_joined: list["World"] = []


@dataclass(eq=False)
class World:
    """Without arguments: this process alone, where every operation is trivial."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    shares_gpus: bool = False
    watchdog: Watchdog | None = None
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

    def sum(self, tensor: Tensor) -> Tensor:
        """Over all ranks. It can be differentiated, and a graph can hold it."""
        return _all_reduce(tensor) if self.size > 1 or self in _joined else tensor

    def group(self, device: torch.device) -> Any:
        """The process group for tensors on `device`. NCCL wants a GPU for each rank."""
        backend = "nccl" if device.type == "cuda" and not self.shares_gpus else "gloo"
        if backend not in self._groups:
            self._groups[backend] = dist.new_group(backend=backend, timeout=PATIENCE)
        return self._groups[backend]

    def leave(self) -> None:
        """End gloo's threads. One that frees a tensor while Python shuts down aborts it."""
        if self.watchdog:
            self.watchdog.stop()
        self._groups.clear()
        gc.collect()  # DDP holds its group in a cycle
        if dist.is_initialized():
            dist.destroy_process_group()


@torch.library.custom_op("wgan::all_reduce", mutates_args=())
def _all_reduce(tensor: Tensor) -> Tensor:
    total = tensor.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, group=_joined[0].group(tensor.device))
    return total


_all_reduce.register_fake(lambda tensor: tensor.new_empty(tensor.shape))
# Every rank's cost depends on the sum, so its gradient is a sum over the ranks too.
_all_reduce.register_autograd(lambda ctx, gradient: _all_reduce(gradient))


def _print_error(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr, flush=True)


def join(
    store_file: str | None = None,
    timeout: float = STARTING_SECONDS,
    report: Callable[[str], None] = _print_error,
) -> World:
    """Join the job that the launcher's variables describe, through a file or its TCP store.

    `report` is told of a rank that has been silent for `timeout` seconds, before this one exits.
    """
    if _joined:
        return _joined[0]
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    rank, size, local_rank, local_size = (int(os.environ[name]) for name in names)
    if store_file is None:
        shared, _, _ = next(dist.rendezvous("env://"))
        store: dist.Store = dist.PrefixStore(_attempt(shared, rank, size), shared)
    else:
        store = dist.FileStore(store_file)
    # With a client of its own, since the main thread's may be waiting.
    watchdog = Watchdog(store.clone(), rank, size, timeout, report) if size > 1 else None
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=PATIENCE)
    world = World(rank, size, local_rank, local_size, watchdog=watchdog)
    _joined.append(world)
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
