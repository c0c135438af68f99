"""`parallel.exact`: the same bits on any number of devices.

A float sum depends on its order, and the order depends on the devices. So the batch is cut into
slices of a fixed size, each slice runs on one thread, and their gradients are added as
fixed-point integers, where order cannot matter.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import torch
from torch import Tensor, nn

from wgan.draws import Batch
from wgan.losses import Terms
from wgan.networks.copies import copy_of
from wgan.parallel.mode import Mode, pieces

DEFAULT_SLICE = 16
ONE = 2.0**40  # a resolution of 1e-12, and room for sums up to 4e6
ROOM = 2.0**62


class Exact(Mode):
    def wrap(self) -> None:
        trained = set(self.weights)
        self.names = [name for name, w in self.share.named_parameters() if w in trained]
        self.weights = [self.share.get_parameter(name) for name in self.names]
        # OpenMP's thread count belongs to each thread.
        self.pool = ThreadPoolExecutor(
            len(self.layout.devices), initializer=torch.set_num_threads, initargs=(1,)
        )

    @cached_property
    def replicas(self) -> list[nn.Module]:
        """Made at the first step, when both networks have their final form."""
        return [self.share, *(copy_of(self.share).to(device) for device in self.layout.devices[1:])]

    def backward(self, batch: Batch, scale: Tensor) -> list[Terms]:
        world, here = self.layout.world, len(self.replicas)
        slices = pieces(batch, self.micro_batch or DEFAULT_SLICE)
        mine = slices[world.rank :: world.size]
        with torch.no_grad():
            for replica in self.replicas[1:]:
                for copy, original in zip(_tensors(replica), _tensors(self.share), strict=True):
                    copy.copy_(original)

        def run(seat: int) -> tuple[Tensor, list[Terms]]:
            return self._add_up(seat, mine[seat::here], scale, len(batch[0]), ROOM / len(slices))

        (total, results), *others = self.pool.map(run, range(here)) if here > 1 else [run(0)]
        for part, terms in others:
            total += part.to(total.device)
            results += terms
        gradient = _to_float(world.sum_(total), scale)
        sizes = [weight.numel() for weight in self.weights]
        for weight, part in zip(self.weights, gradient.split(sizes), strict=True):
            weight.grad = part.as_strided(weight.shape, torch.empty_like(weight).stride())
        return results

    def _add_up(
        self, seat: int, slices: list[Batch], scale: Tensor, samples: int, limit: float
    ) -> tuple[Tensor, list[Terms]]:
        """One device's slices: their fixed-point gradient, then a count of those that overflow."""
        replica, device = self.replicas[seat], self.layout.devices[seat]
        weights = [replica.get_parameter(name) for name in self.names]
        scale, results = scale.to(device), []
        sizes = [weight.numel() for weight in weights]
        # float64 gets a second integer, for the next 40 bits.
        digits = 2 if scale.dtype == torch.float64 else 1
        total = torch.zeros(digits * sum(sizes) + 1, dtype=torch.int64, device=device)
        flat = scale.new_empty(sum(sizes))
        for piece in slices:
            objective, terms = replica(scale / samples, *(t.to(device) for t in piece))
            results.append(terms)
            gradients = torch.autograd.grad(objective.sum(), weights)
            for weight, gradient, part in zip(weights, gradients, flat.split(sizes), strict=True):
                # In the weight's own memory order, which saves two transposing copies.
                place = part.as_strided(weight.shape, torch.empty_like(weight).stride())
                torch.mul(gradient, ONE / scale, out=place)
            low, high = torch.aminmax(flat)
            total[-1] += ~((low > -limit) & (high < limit))  # true for NaN as well
            whole = flat.long()
            total[: len(flat)] += whole
            if digits == 2:
                total[len(flat) : -1] += ((flat - whole) * ONE).long()
        return total, results


def _to_float(total: Tensor, scale: Tensor) -> Tensor:
    """NaN throughout if a slice overflowed: fp16 then skips the step, and others stop the run."""
    gradient = total[:-1].to(scale.dtype)
    if scale.dtype == torch.float64:
        whole, rest = gradient.chunk(2)
        gradient = whole + rest / ONE
    return gradient.mul_(torch.where(total[-1] > 0, math.nan, scale / ONE))


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]
