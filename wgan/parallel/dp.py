"""`parallel=dp`: replicas in threads of one process, on `torch.nn.DataParallel`."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn

from wgan.draws import Batch
from wgan.losses import Terms
from wgan.parallel.batch_norm import global_statistics
from wgan.parallel.mode import Mode, pieces, shards


class Replicas(Mode):
    def wrap(self) -> None:
        devices, seated = self.layout.devices, _Seated(self.share)
        self.parallel = (
            _DataParallel(seated, list(devices))
            if devices[0].type == "cuda"
            else CpuDataParallel(seated, len(devices))
        )

    def backward(self, batch: Batch, scale: Tensor) -> list[Terms]:
        devices, factor, results = self.layout.devices, scale / len(batch[0]), []
        for piece in pieces(batch, self.micro_batch and self.micro_batch * len(devices)):
            table = _Table(min(len(devices), len(piece[0])))
            inputs = [
                (table, seat, *(t.to(devices[seat], non_blocking=True) for t in (factor, *shard)))
                for seat, shard in enumerate(shards(piece, table.seats))
            ]
            try:
                objectives, terms = self.parallel(*inputs)
            except threading.BrokenBarrierError:
                raise table.failure from None
            objectives.sum().backward(inputs=self.weights)
            results.append(terms)
        return results


class _Table:
    """Where the replicas of one pass meet to add up BatchNorm's statistics."""

    failure: Exception

    def __init__(self, seats: int) -> None:
        self.seats, self.barrier = seats, threading.Barrier(seats)
        self.parts: dict[int, Tensor] = {}

    def total(self, seat: int, part: Tensor) -> Tensor:
        # All replicas are in one autograd graph, so the backward pass needs no meeting.
        self.parts[seat] = part
        self.barrier.wait()
        total = torch.stack([self.parts[i].to(part.device) for i in range(self.seats)]).sum(0)
        self.barrier.wait()
        return total


class _Seated(nn.Module):
    def __init__(self, share: nn.Module) -> None:
        super().__init__()
        self.share = share

    def forward(self, table: _Table, seat: int, *inputs: Tensor) -> tuple[Tensor, Terms]:
        try:
            with global_statistics(self.share, lambda part: table.total(seat, part)):
                return self.share(*inputs)
        except Exception as error:
            if not isinstance(error, threading.BrokenBarrierError):
                table.failure = error
                table.barrier.abort()  # or the other replicas wait for this one for ever
            raise


class _DataParallel(nn.DataParallel):
    """Takes one tuple of arguments for each replica, already on its device."""

    def scatter(self, inputs: Any, kwargs: Any, device_ids: Any) -> Any:
        return inputs, [{} for _ in inputs]


class CpuDataParallel(_DataParallel):
    """Real replicas on the CPU, where the stock class would just call the module.

    As on GPUs, a replica's weights are copies inside the autograd graph, and only the first
    replica has the module's own buffers.
    """

    def __init__(self, module: nn.Module, count: int) -> None:
        nn.Module.__init__(self)  # DataParallel's own would look for GPUs
        self.module, self.device_ids = module, list(range(count))
        self.src_device_obj = next(module.parameters()).device
        self.output_device = 0
        self.pool = ThreadPoolExecutor(count)

    def replicate(self, module: Any, device_ids: Sequence[Any]) -> list[Any]:
        return [_replica(module, own_buffers=index == 0, made={}) for index in device_ids]

    def parallel_apply(self, replicas: Sequence[Any], inputs: Sequence[Any], kwargs: Any) -> Any:
        return list(self.pool.map(lambda replica, args: replica(*args), replicas, inputs))

    def gather(self, outputs: Any, output_device: Any) -> Any:
        objectives, terms = zip(*outputs, strict=True)
        return torch.cat(objectives), {n: torch.cat([t[n] for t in terms]) for n in terms[0]}


def _replica(module: nn.Module, own_buffers: bool, made: dict[nn.Module, nn.Module]) -> nn.Module:
    if module not in made:
        made[module] = replica = module._replicate_for_data_parallel()
        for name, child in module._modules.items():
            replica._modules[name] = None if child is None else _replica(child, own_buffers, made)
        for name, weight in module._parameters.items():
            vars(replica)[name] = None if weight is None else weight.clone()
        for name, buffer in module._buffers.items():
            replica._buffers[name] = buffer if own_buffers or buffer is None else buffer.clone()
    return made[module]
