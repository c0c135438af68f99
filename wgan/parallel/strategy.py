"""The base class of the parallel strategies, and the strategy for one device."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from wgan.config import Config
from wgan.config.findings import ProbeResult
from wgan.data.batch import Batch
from wgan.losses import Terms
from wgan.parallel.batch_norm import global_statistics
from wgan.parallel.buffers import from_same_buffers
from wgan.parallel.devices import Layout


class Strategy(ABC):
    def __init__(
        self,
        objective: nn.Module,
        weights: list[nn.Parameter],
        config: Config,
        probe: ProbeResult,
        layout: Layout,
    ) -> None:
        self.objective, self.weights, self.layout = objective, weights, layout
        self.config, self.probe = config, probe
        self.micro_batch = config.parallel.micro_batch
        self.resets_buffers = probe.sliced or bool(probe.weight_only_buffers)

    def backward(self, batch: Batch, scale: Tensor) -> list[Terms]:
        """Leave on the weights the gradient of `scale` × the mean cost of the global batch.

        Returns the terms of the samples that ran here.
        """
        for weight in self.weights:
            weight.grad = None
        terms = self.accumulate(batch, scale)
        self.fill_gradients()
        return terms

    @abstractmethod
    def accumulate(self, batch: Batch, scale: Tensor) -> list[Terms]:
        """Sum the costs and divide by the global batch size.

        A mean of the devices' means would be wrong where their shards differ in size.
        """

    def passes(self, objective: nn.Module, pieces: list[Batch]) -> Iterable[Batch]:
        """Yield the pieces that one device runs in turn, and reset the buffers between them."""
        return from_same_buffers(objective, pieces) if self.resets_buffers else pieces

    def precise_batch_norm(self) -> AbstractContextManager[Any]:
        """Return a scope for a pass over the whole batch, in which BatchNorm keeps its precision.

        On a CPU, torch's kernel loses three digits on a large channels-last batch.
        """
        lossy = self.layout.device.type == "cpu" and self.config.loss.tuned
        if not lossy or self.probe.batch_norm_escapes:
            return nullcontext()
        return global_statistics(self.probe, lambda sums: sums)

    def fill_gradients(self) -> None:
        """Give zero gradients to the weights that no sample used, as a sum over devices would."""
        for weight in self.weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)


class Single(Strategy):
    def accumulate(self, batch: Batch, scale: Tensor) -> list[Terms]:
        factor, results = scale / batch.size, []
        for piece in self.passes(self.objective, batch.split(self.micro_batch)):
            with self.precise_batch_norm():
                total, terms = self.objective(factor, piece)
            total.backward(inputs=self.weights)
            results.append(terms)
        return results


def views(flat: Tensor, weights: list[nn.Parameter]) -> list[Tensor]:
    """Return a view of `flat` for each weight, in that weight's shape and memory order."""
    found = []
    for part, weight in zip(flat.split([w.numel() for w in weights]), weights, strict=True):
        order = sorted(range(weight.dim()), key=lambda dim: -weight.stride()[dim])
        stored = part.view([weight.shape[dim] for dim in order])
        found.append(stored.permute([order.index(dim) for dim in range(weight.dim())]))
    return found
