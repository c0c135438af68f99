"""`parallel=dp`: replicas in threads of one process, on `torch.nn.DataParallel`."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from wgan.draws import Batch
from wgan.losses import Terms
from wgan.parallel.batch_norm import global_statistics
from wgan.parallel.devices import Layout
from wgan.parallel.mode import Mode


class DP(Mode):
    @cached_property
    def parallel(self) -> "DataParallel":
        return DataParallel(_Scoped(self.objective), self.layout)

    def accumulate(self, batch: Batch, scale: Tensor) -> list[Terms]:
        devices, factor, results = self.layout.devices, scale / batch.size, []
        for piece in batch.split(self.micro_batch and self.micro_batch * len(devices)):
            count = min(len(devices), piece.size)
            across, inputs = _AllReduce(count), []
            for i, device in enumerate(devices[:count]):
                scope = global_statistics(self.plan, partial(across.sum, i))
                inputs.append((across, scope, factor.to(device), piece.shard(i, count).to(device)))
            try:
                totals, terms = self.parallel(*inputs)
            except threading.BrokenBarrierError:
                raise across.failure from None
            totals.sum().backward(inputs=self.weights)
            results.append(terms)
        return results


class DataParallel(nn.DataParallel):
    """Takes a tuple of arguments for each replica, already on its device.

    The stock class just calls the module on a CPU. On GPUs it starts new threads for each pass,
    and cuDNN then searches for its plans again and never frees them. This one runs the same code
    on any device, in the layout's lasting threads. As in the stock class, a replica's weights are
    copies inside the autograd graph, and only the first replica has the module's own buffers.
    """

    def __init__(self, module: nn.Module, layout: Layout) -> None:
        nn.Module.__init__(self)  # DataParallel's own would look for GPUs
        self.module, self.layout, self.src_device_obj = module, layout, layout.device
        self.device_ids, self.output_device = list(range(len(layout.devices))), 0

    def scatter(self, inputs: Any, kwargs: Any, device_ids: Any) -> Any:
        return inputs, [{} for _ in inputs]

    def replicate(self, module: Any, device_ids: Sequence[Any]) -> list[Any]:
        return [_replica(module, self.layout.devices[i], i == 0, {}) for i in device_ids]

    def parallel_apply(self, replicas: Sequence[Any], inputs: Sequence[Any], kwargs: Any) -> Any:
        calls = [partial(replica, *args) for replica, args in zip(replicas, inputs, strict=True)]
        return self.layout.side_by_side(calls)

    def gather(self, outputs: Any, output_device: Any) -> Any:
        def joined(parts: Sequence[Tensor]) -> Tensor:
            return torch.cat([part.to(self.layout.device) for part in parts])

        totals, terms = zip(*outputs, strict=True)
        return joined(totals), {name: joined([each[name] for each in terms]) for name in terms[0]}


def _replica(
    module: nn.Module, device: torch.device, first: bool, made: dict[Any, Any]
) -> nn.Module:
    if module not in made:
        made[module] = replica = module._replicate_for_data_parallel()
        for name, child in module._modules.items():
            replica._modules[name] = None if child is None else _replica(child, device, first, made)
        for name, weight in module._parameters.items():
            replica._parameters[name] = None if weight is None else weight.to(device, copy=True)
        for name, buffer in module._buffers.items():
            keep = first or buffer is None
            replica._buffers[name] = buffer if keep else buffer.to(device, copy=True)  # type: ignore[union-attr]
    return made[module]


class _AllReduce:
    """Where the replicas of one pass meet to add up BatchNorm's statistics."""

    failure: Exception

    def __init__(self, count: int) -> None:
        self.barrier = threading.Barrier(count)
        self.parts: dict[int, Tensor] = {}

    def sum(self, index: int, part: Tensor) -> Tensor:
        # All replicas are in one autograd graph, so the backward pass needs no meeting.
        self.parts[index] = part
        self.barrier.wait()
        total = torch.stack([self.parts[i].to(part.device) for i in sorted(self.parts)]).sum(0)
        self.barrier.wait()
        return total


class _Scoped(nn.Module):
    """The objective inside a scope, which has to be entered in the replica's own thread."""

    def __init__(self, objective: nn.Module) -> None:
        super().__init__()
        self.objective = objective

    def forward(self, across: _AllReduce, scope: AbstractContextManager[Any], *inputs: Any) -> Any:
        try:
            with scope:
                return self.objective(*inputs)
        except Exception as error:
            if not isinstance(error, threading.BrokenBarrierError):
                across.failure = error
                across.barrier.abort()  # or the other replicas wait for this one for ever
            raise
