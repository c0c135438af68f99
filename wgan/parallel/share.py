"""What one replica or rank runs in one pass: a loss on its share of the batch."""

import torch
from torch import Tensor, nn

from wgan.losses import Terms

AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Share(nn.Module):
    def __init__(self, loss: nn.Module, precision: str) -> None:
        super().__init__()
        self.loss, self.half_dtype = loss, AUTOCAST.get(precision)

    def forward(self, factor: Tensor, *batch: Tensor) -> tuple[Tensor, Terms]:
        """`factor` times the summed cost, of shape 1, and each term for each sample."""
        if self.half_dtype is None:
            terms = self.loss(*batch)
        else:
            # Entered here, since it does not reach replicas' threads from outside. Its cache
            # would hand a weight cast without a graph to a pass that needs one.
            with torch.autocast(factor.device.type, self.half_dtype, cache_enabled=False):
                terms = self.loss(*batch)
        objective = terms["cost"].sum(0, keepdim=True) * factor
        return objective, {name: term.detach() for name, term in terms.items()}
