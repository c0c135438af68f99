"""The distributed context: the processes of a job, and the collectives that they share."""

import atexit
import gc
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Protocol, TypeVar, cast
from weakref import WeakSet

import torch
import torch.distributed as dist

# Import this before the process group exists. DDP would import it later, and its default arguments
# would then keep the group alive for ever.
import torch.distributed.nn.functional
from torch import Tensor

from wgan import UserError
from wgan.parallel import rendezvous
from wgan.parallel.watchdog import Watchdog
from wgan.system import cluster, console
from wgan.system.machine import allowed_cpus

T = TypeVar("T")
# Collectives may wait this long, as for an evaluation. It is the watchdog that ends a hung job.
PATIENCE = timedelta(days=1)
_joined: list["DistributedContext"] = []


class Captured(Protocol):
    """A captured graph, which may contain collectives."""

    def free(self) -> None: ...


@dataclass(eq=False)
class DistributedContext:
    """This process's rank among its peers.

    The default is a process alone, with no-op collectives.
    """

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_size: int = 1
    node: int = 0  # the first rank on this rank's node
    node_count: int = 1
    ranks_on_my_cpus: int = 1  # a launcher may bind each rank to cores of its own
    shares_gpus: bool = False
    watchdog: Watchdog | None = None
    graphs: WeakSet[Captured] = field(default_factory=WeakSet)
    _groups: dict[str, Any] = field(default_factory=dict)

    def in_step(self, inside: bool = True) -> AbstractContextManager[None]:
        """Return a scope whose time the watchdog limits. `inside=False` suspends that limit."""
        return self.watchdog.scope(inside) if self.watchdog else nullcontext()

    def note_collective(self) -> None:
        """Count a collective, so that the watchdog can tell a stuck rank from waiting ones."""
        if self.watchdog:
            self.watchdog.collectives += 1

    def gather(self, value: T) -> list[T]:
        """Return every rank's value on every rank. This uses gloo, and so waits for no GPU."""
        if self.world_size == 1:
            return [value]
        values: list[Any] = [None] * self.world_size
        self.note_collective()
        dist.all_gather_object(values, value)
        return values

    def broadcast(self, value: T, source: int) -> T:
        box = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(box, source)
        return box[0]

    def on_first_rank(self, call: Callable[[], T]) -> T:
        """Run `call` on rank 0, whose files other nodes may not see. All ranks get the result."""
        return cast(T, self.broadcast(call() if self.rank == 0 else None, 0))

    def require_same(self, what: str, mine: dict[str, Any]) -> None:
        """Refuse a job whose ranks disagree on any of these values."""
        first, *others = self.gather(mine)
        for rank, theirs in enumerate(others, 1):
            for key in sorted(first.keys() | theirs.keys()):
                if first.get(key) != theirs.get(key):
                    raise UserError(
                        f"the ranks' {what} differ: {key} gives {first.get(key)} on rank 0 and "
                        f"{theirs.get(key)} on rank {rank}. Give every rank the same settings and "
                        "data."
                    )

    def vote(self, yes: bool) -> Callable[[], bool]:
        """Start asking whether any rank says yes. Call the result to wait for the answer."""
        if self.world_size == 1:
            return lambda: yes
        count = torch.tensor([int(yes)])
        work = dist.all_reduce(count, async_op=True)
        return lambda: work.wait() and bool(count)

    def sum(self, tensor: Tensor) -> Tensor:
        """Sum a tensor over all ranks.

        The sum is differentiable, and can be captured in a graph.
        """
        return _all_reduce(tensor) if self.world_size > 1 or self in _joined else tensor

    def group(self, device: torch.device) -> Any:
        """Return the process group for tensors on `device`.

        NCCL needs a separate GPU for each rank.
        """
        backend = "nccl" if device.type == "cuda" and not self.shares_gpus else "gloo"
        if backend not in self._groups:
            self._groups[backend] = dist.new_group(backend=backend, timeout=PATIENCE)
        return self._groups[backend]

    def leave(self) -> None:
        """Destroy the process groups.

        A gloo thread that outlives Python's shutdown can abort it.
        """
        if self.watchdog:
            self.watchdog.stop()
        for graph in self.graphs:  # NCCL's shutdown waits for ever on a live graph
            graph.free()
        self._groups.clear()
        gc.collect()  # DDP holds its group in a reference cycle
        if dist.is_initialized():
            dist.destroy_process_group()


@torch.library.custom_op("wgan::all_reduce", mutates_args=())
def _all_reduce(tensor: Tensor) -> Tensor:
    total = tensor.clone(memory_format=torch.contiguous_format)
    _joined[0].note_collective()
    dist.all_reduce(total, group=_joined[0].group(tensor.device))
    return total


_all_reduce.register_fake(lambda tensor: tensor.new_empty(tensor.shape))
# Every rank's cost depends on the sum, so its gradient is a sum over the ranks too.
_all_reduce.register_autograd(lambda ctx, gradient: _all_reduce(gradient))


def join(launcher: cluster.Launcher, command: Sequence[str], timeout: float) -> DistributedContext:
    """Join the other processes that `launcher` has started.

    A second call returns the same context.
    """
    if _joined:
        return _joined[0]
    host, port = launcher.address(command)
    # torchrun's first node may call itself localhost in a job of several nodes.
    if host == cluster.LOOPBACK and launcher.name != cluster.TORCHRUN:
        os.environ.update(rendezvous.keep_to_loopback() | dict(os.environ))
    store = rendezvous.tcp_store(host, port, launcher.rank, timeout)
    # If two jobs get the same port, the prefix keeps their ranks apart.
    store = dist.PrefixStore(f"job {launcher.job}", store)
    return join_through(store, launcher, timeout, _print_error)


def join_through(
    store: "dist.Store", launcher: cluster.Launcher, timeout: float, report: Callable[[str], None]
) -> DistributedContext:
    """Join the ranks that share `store`.

    If the watchdog ends the job, it passes `report` the cause.
    """
    # After a failure, NCCL would leave a key in torchrun's store that aborts restarted workers.
    os.environ.setdefault("TORCH_NCCL_DUMP_ON_TIMEOUT", "0")
    rank, size = launcher.rank, launcher.size
    store = rendezvous.meet(store, rank, size, timeout)
    # The watchdog gets its own client of the store, since the main thread's may be blocked.
    context = DistributedContext(
        rank, size, watchdog=Watchdog(store.clone(), rank, size, timeout, report)
    )
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=PATIENCE)
    _joined.append(context)
    cluster.has_peers = size > 1
    atexit.register(context.leave)

    # A launcher may assign ranks to nodes in any order and number.
    node, cpus = launcher.node or socket.gethostname(), allowed_cpus()
    everyone = context.gather((node, cpus))
    here = {other: theirs for other, (where, theirs) in enumerate(everyone) if where == node}
    context.local_rank, context.local_size, context.node = (
        list(here).index(rank),
        len(here),
        min(here),
    )
    context.node_count = len({where for where, _ in everyone})
    context.ranks_on_my_cpus = sum(not cpus.isdisjoint(theirs) for theirs in here.values())
    return context


def _print_error(message: str) -> None:
    console.err.error(f"Error: {message}")
