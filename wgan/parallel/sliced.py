"""Cuts the batch into slices whose size does not depend on the devices, and deals them out.

That makes three kinds of network the same on any device count. A network whose draws cannot be
dealt gets a seed for each slice. One whose buffers depend on the batch starts each slice from the
same values, and keeps those that the first slice wrote. One that mixes samples always mixes the
same samples.

`parallel.exact` uses slices too. A float sum depends on its order, and so on the devices. So each
slice runs on one thread, and their gradients are added as integers, where order cannot matter.
"""

import math
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from wgan.data.batch import Batch
from wgan.losses import Terms
from wgan.networks.build import copy_of
from wgan.parallel.strategy import Strategy, views
from wgan.system.seeding import seed_globals

ONE = 2.0**40  # a resolution of 1e-12, and room for sums up to 4e6
ROOM = 2.0**62


class Sliced(Strategy):
    @cached_property
    def replicas(self) -> list["_Replica"]:
        """A replica for each device, built at the first step, when the networks are complete."""
        trained = set(self.weights)
        names = [name for name, weight in self.objective.named_parameters() if weight in trained]
        copies = [copy_of(self.objective).to(device) for device in self.layout.devices[1:]]
        return [_Replica(module, names) for module in (self.objective, *copies)]

    def accumulate(self, batch: Batch, scale: Tensor) -> list[Terms]:
        context, (first, *others) = self.layout.context, self.replicas
        slices = batch.split(self.micro_batch)
        mine, here = slices[context.rank :: context.world_size], len(self.replicas)
        with torch.no_grad():
            for replica in others:
                for copy, original in zip(replica.tensors(), first.tensors(), strict=True):
                    copy.copy_(original)

        def run(index: int) -> tuple[FloatSum, list[Terms]]:
            replica, its_scale = self.replicas[index], scale.to(self.layout.devices[index])
            kind = IntegerSum if self.config.parallel.exact else FloatSum
            total = kind(replica.weights, its_scale, len(slices))
            pieces = self.passes(replica.module, mine[index::here])
            with self.precise_batch_norm():
                return total, [replica.run(each, its_scale / batch.size, total) for each in pieces]

        calls = [partial(run, index) for index in range(here)]
        # Threads share Python's and NumPy's random generators, and on a CPU torch's too.
        one_at_a_time = here == 1 or batch.seeds is not None or self.probe.why_not_dealt
        done = [call() for call in calls] if one_at_a_time else self.layout.run_in_threads(calls)
        (total, results), *rest = done
        for part, terms in rest:
            total.sum += part.sum.to(total.sum.device)
            results += terms
        gradients = views(total.gradient(context.sum(total.sum)), first.weights)
        for weight, gradient in zip(first.weights, gradients, strict=True):
            weight.grad = gradient
        buffers = list(self.objective.buffers())
        if buffers and context.world_size > 1 and self.resets_buffers:
            self._take_first_ranks(buffers)
        return results

    @torch.no_grad()
    def _take_first_ranks(self, buffers: list[Tensor]) -> None:
        """Broadcast rank 0's buffers.

        The other ranks add zeros, since a graph can capture only a sum.
        """
        flat = torch.cat([buffer.flatten().double() for buffer in buffers])
        flat = self.layout.context.sum(torch.zeros_like(flat) if self.layout.context.rank else flat)
        for buffer, part in zip(buffers, flat.split([b.numel() for b in buffers]), strict=True):
            buffer.copy_(part.view(buffer.shape))


class _Replica:
    """The objective on one device."""

    def __init__(self, module: nn.Module, trained: list[str]) -> None:
        self.module, self.weights = module, [module.get_parameter(name) for name in trained]

    def tensors(self) -> list[Tensor]:
        return [*self.module.parameters(), *self.module.buffers()]

    def run(self, piece: Batch, factor: Tensor, total: "FloatSum") -> Terms:
        if piece.seeds is not None:
            seed_globals(int(piece.seeds[0]), [factor.device])
        objective, terms = self.module(factor, piece.to(factor.device))
        total.add(torch.autograd.grad(objective, self.weights, materialize_grads=True))
        return terms


class FloatSum:
    """The sum of slices' gradients, as one flat tensor."""

    def __init__(self, weights: list[nn.Parameter], scale: Tensor, slices: int) -> None:
        self.sum = scale.new_zeros(sum(weight.numel() for weight in weights))
        self.parts = views(self.sum, weights)

    def add(self, gradients: tuple[Tensor, ...]) -> None:
        torch._foreach_add_(self.parts, gradients)

    def gradient(self, total: Tensor) -> Tensor:
        """Convert the total of all devices' `sum` to the gradient."""
        return total


class IntegerSum(FloatSum):
    """The sum of slices' gradients in fixed point.

    Its last entry counts the slices that overflow.
    """

    def __init__(self, weights: list[nn.Parameter], scale: Tensor, slices: int) -> None:
        super().__init__(weights, scale, slices)
        self.flat, self.scale, self.limit = self.sum, scale, ROOM / slices
        self.digits = 2 if scale.dtype == torch.float64 else 1  # a second integer for 40 more bits
        self.sum = scale.new_zeros(self.digits * len(self.flat) + 1, dtype=torch.int64)

    def add(self, gradients: tuple[Tensor, ...]) -> None:
        torch._foreach_copy_(self.parts, gradients)
        flat = self.flat.mul_(ONE / self.scale)
        low, high = torch.aminmax(flat)
        self.sum[-1:].add_(~((low > -self.limit) & (high < self.limit)))  # true for NaN as well
        whole = flat.long()
        self.sum[: len(flat)].add_(whole)
        if self.digits == 2:
            self.sum[len(flat) : -1].add_(((flat - whole) * ONE).long())

    def gradient(self, total: Tensor) -> Tensor:
        """Return all NaN if a slice overflowed. fp16 then skips the step, and other runs stop."""
        gradient = total[:-1].to(self.scale.dtype)
        if self.digits == 2:
            whole, rest = gradient.chunk(2)
            gradient = whole + rest / ONE
        return gradient.mul_(torch.where(total[-1] > 0, math.nan, self.scale / ONE))
