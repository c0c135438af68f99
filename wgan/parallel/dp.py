"""`parallel=dp`: replicas in threads of one process, on `torch.nn.DataParallel`."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial, reduce
from typing import Any

import torch
from torch import Tensor, nn

from wgan.data.batch import Batch
from wgan.losses import Terms
from wgan.parallel.batch_norm import global_statistics
from wgan.parallel.devices import Layout
from wgan.parallel.strategy import Strategy


class DP(Strategy):
    @cached_property
    def parallel(self) -> "DataParallel":
        return DataParallel(_Scoped(self.objective), self.layout)

    def accumulate(self, batch: Batch, scale: Tensor) -> list[Terms]:
        devices, factor, results = self.layout.devices, scale / batch.size, []
        pieces = batch.split(self.micro_batch and self.micro_batch * len(devices))
        for piece in self.passes(self.objective, pieces):
            count = min(len(devices), piece.size)
            across, inputs = _AllReduce(count), []
            for i, device in enumerate(devices[:count]):
                scope = global_statistics(self.probe, partial(across.sum, i))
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
        nn.Module.__init__(self)  # DataParallel's own __init__ would look for GPUs
        self.module, self.layout, self.src_device_obj = module, layout, layout.device
        self.device_ids, self.output_device = list(range(len(layout.devices))), 0

    def scatter(self, inputs: Any, kwargs: Any, device_ids: Any) -> Any:
        return inputs, [{} for _ in inputs]

    def replicate(self, module: Any, device_ids: Sequence[Any]) -> list[Any]:
        devices = [self.layout.devices[i] for i in device_ids]
        copies = {weight: _Broadcast.apply(weight, devices) for weight in module.parameters()}
        return [
            _replica(module, device, i == 0, {weight: each[i] for weight, each in copies.items()})
            for i, device in enumerate(devices)
        ]

    def parallel_apply(self, replicas: Sequence[Any], inputs: Sequence[Any], kwargs: Any) -> Any:
        calls = [partial(replica, *args) for replica, args in zip(replicas, inputs, strict=True)]
        return self.layout.run_in_threads(calls)

    def gather(self, outputs: Any, output_device: Any) -> Any:
        def joined(parts: Sequence[Tensor]) -> Tensor:
            return torch.cat([part.to(self.layout.device) for part in parts])

        totals, terms = zip(*outputs, strict=True)
        return joined(totals), {name: joined([each[name] for each in terms]) for name in terms[0]}


class _Broadcast(torch.autograd.Function):
    """Copies a tensor to each device, and adds the copies' gradients in the order of the devices.

    For separate copies, autograd would add them in the order in which the devices finish.
    """

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, devices: list[torch.device]) -> tuple[Tensor, ...]:
        ctx.device = tensor.device
        ctx.set_materialize_grads(False)
        return tuple(tensor.to(device, copy=True) for device in devices)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, None]:
        parts = [gradient.to(ctx.device) for gradient in gradients if gradient is not None]
        return reduce(torch.add, parts) if parts else None, None


def _replica(
    module: nn.Module, device: torch.device, first: bool, made: dict[Any, Any]
) -> nn.Module:
    """Replicate a module. `made` maps each weight to its copy, and collects the modules' copies."""
    if module not in made:
        made[module] = replica = module._replicate_for_data_parallel()
        for name, child in module._modules.items():
            replica._modules[name] = None if child is None else _replica(child, device, first, made)
        for name, weight in module._parameters.items():
            replica._parameters[name] = None if weight is None else made[weight]
        if first:  # the dict itself is shared, since `forward` may replace a buffer
            replica._buffers = module._buffers
        else:
            for name, buffer in module._buffers.items():
                replica._buffers[name] = None if buffer is None else buffer.to(device, copy=True)
    return made[module]


class _AllReduce:
    """Sums BatchNorm's statistics over the replicas of one pass, which wait for each other here."""

    failure: Exception
    totals: tuple[Tensor, ...]

    def __init__(self, count: int) -> None:
        self.barrier = threading.Barrier(count)
        self.parts: dict[int, Tensor] = {}

    def sum(self, index: int, part: Tensor) -> Tensor:
        # All replicas are in one autograd graph, so the backward pass needs no barrier.
        self.parts[index] = part
        self.barrier.wait()
        if index == 0:
            parts = [self.parts[i] for i in sorted(self.parts)]
            total = torch.stack([each.to(part.device) for each in parts]).sum(0)
            self.totals = _Broadcast.apply(total, [each.device for each in parts])
        self.barrier.wait()
        return self.totals[index]


class _Scoped(nn.Module):
    """Runs the objective inside a scope, which must be entered in the replica's own thread."""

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
