"""`parallel=ddp`: a process for each device, on `DistributedDataParallel`."""

import inspect
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from wgan.data.batch import Batch
from wgan.losses import Terms
from wgan.parallel.batch_norm import global_statistics
from wgan.parallel.context import DistributedContext
from wgan.parallel.strategy import Strategy, views

ONE_BUCKET_MB = 2**20  # so large that all gradients share a bucket


class DDP(Strategy):
    @cached_property
    def parallel(self) -> DistributedDataParallel:
        """The DDP wrapper.

        It is built at the first step, when both networks have their final form.
        """
        # Freeze the other weights: DDP waits for all that required a gradient when it was built.
        trained = set(self.weights)
        others = [w for w in self.objective.parameters() if w.requires_grad and w not in trained]
        # Buffers are equal on all ranks already. The keyword was renamed after torch 2.11.
        known = inspect.signature(DistributedDataParallel).parameters
        keyword = "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
        options: dict[str, Any] = {keyword: False, "gradient_as_bucket_view": True}
        options["bucket_cap_mb"] = ONE_BUCKET_MB
        for weight in others:
            weight.requires_grad_(False)
        group = self.layout.context.group(self.layout.device)
        parallel = DistributedDataParallel(self.objective, process_group=group, **options)
        for weight in others:
            weight.requires_grad_(True)
        parallel.register_comm_hook((self.layout.context, self.weights), _sum_in_order)
        return parallel

    def accumulate(self, batch: Batch, scale: Tensor) -> list[Terms]:
        context, factor, results = self.layout.context, scale / batch.size, []
        mine = batch.shard(context.rank, context.world_size).split(self.micro_batch)
        for piece in self.passes(self.objective, mine):
            with nullcontext() if piece is mine[-1] else self.parallel.no_sync():
                with global_statistics(self.probe, context.sum):
                    total, terms = self.parallel(factor, piece)
                _Reach.apply(total, *self.weights).backward(inputs=self.weights)
            results.append(terms)
        return results


def _sum_in_order(
    state: tuple[DistributedContext, list[nn.Parameter]], bucket: dist.GradBucket
) -> torch.futures.Future[Tensor]:
    """Sum the gradients over the ranks, laid out in the order of the weights.

    With three ranks or more, a number's place in the buffer decides the order of its sum. DDP
    rearranges its buckets after its first step, so a resumed run would round differently.
    """
    context, weights = state
    gradients = dict(zip(bucket.parameters(), bucket.gradients(), strict=True))
    parts = [gradients[weight].view(-1) for weight in weights]
    total = context.sum(torch.cat(parts))
    torch._foreach_copy_(parts, total.split([len(part) for part in parts]))
    done: torch.futures.Future[Tensor] = torch.futures.Future()
    done.set_result(bucket.buffer())
    return done


class _Reach(torch.autograd.Function):
    """Connects every weight to the backward pass. DDP would wait for ever for an unused one."""

    @staticmethod
    def forward(ctx: Any, total: Tensor, *weights: Tensor) -> Tensor:
        ctx.count = len(weights)
        return total.view_as(total)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, *[None] * ctx.count


class FlatDDP(Strategy):
    """ddp inside a graph, where DDP's hooks cannot run. It sums all gradients after the passes."""

    def accumulate(self, batch: Batch, scale: Tensor) -> list[Terms]:
        context, results = self.layout.context, []
        flat = scale.new_zeros(sum(weight.numel() for weight in self.weights))
        mine = batch.shard(context.rank, context.world_size).split(self.micro_batch)
        for piece in self.passes(self.objective, mine):
            with global_statistics(self.probe, context.sum):
                total, terms = self.objective(scale / batch.size, piece)
            gradients = torch.autograd.grad(total, self.weights, materialize_grads=True)
            torch._foreach_add_(views(flat, self.weights), gradients)
            results.append(terms)
        for weight, part in zip(self.weights, views(context.sum(flat), self.weights), strict=True):
            weight.grad = part
        return results
