"""`parallel=ddp`: a process for each device, on `DistributedDataParallel`."""

import inspect
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from wgan.draws import Batch
from wgan.losses import Terms
from wgan.parallel.batch_norm import global_statistics
from wgan.parallel.devices import Layout
from wgan.parallel.mode import Mode, pieces, shards


class Processes(Mode):
    def wrap(self) -> None:
        # DDP waits for a gradient of every weight that needs one when it is built.
        trained = set(self.weights)
        others = [w for w in self.share.parameters() if w.requires_grad and w not in trained]
        # Buffers are equal on all ranks already. The keyword was renamed after torch 2.11.
        known = inspect.signature(DistributedDataParallel).parameters
        keyword = "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
        options: dict[str, Any] = {keyword: False}
        for weight in others:
            weight.requires_grad_(False)
        self.parallel = DistributedDataParallel(
            self.share,
            process_group=self.layout.world.group(self.layout.device),
            gradient_as_bucket_view=True,
            **options,
        )
        for weight in others:
            weight.requires_grad_(True)

    def backward(self, batch: Batch, scale: Tensor) -> list[Terms]:
        world, results = self.layout.world, []
        # DDP averages over ranks. A mean of their means would be wrong for uneven shards.
        factor = scale * (world.size / len(batch[0]))
        mine = pieces(shards(batch, world.size)[world.rank], self.micro_batch)
        for piece in mine:
            with nullcontext() if piece is mine[-1] else self.parallel.no_sync():
                with global_statistics(self.share, lambda part: _Total.apply(part, self.layout)):
                    objective, terms = self.parallel(factor, *piece)
                objective.sum().backward(inputs=self.weights)
            results.append(terms)
        return results


class _Total(torch.autograd.Function):
    """A sum over ranks. Every rank's cost depends on it, so its gradient is one too."""

    @staticmethod
    def forward(ctx: Any, part: Tensor, layout: Layout) -> Tensor:
        ctx.world = layout.world
        return ctx.world.sum_(part.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.world.sum_(gradient.clone(memory_format=torch.contiguous_format)), None
