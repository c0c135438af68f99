"""BatchNorm with the global batch's statistics, for any network and without changing it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from wgan.config.findings import ProbeResult

Total = Callable[[Tensor], Tensor]


def global_statistics(probe: ProbeResult, total: Total) -> AbstractContextManager[Any]:
    """Return a scope in which one thread's BatchNorm layers use the global batch's statistics.

    `total` is a differentiable sum over all devices.
    """
    return _GlobalStatistics(total) if probe.batch_norm else nullcontext()


class _GlobalStatistics(TorchFunctionMode):
    def __init__(self, total: Total) -> None:
        super().__init__()
        self.total = total

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._batch_norm if func is F.batch_norm else func)(*args, **(kwargs or {}))

    def _batch_norm(
        self,
        x: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        if not training:
            return F.batch_norm(x, running_mean, running_var, weight, bias, False, momentum, eps)
        values = x.to(torch.promote_types(x.dtype, torch.float32)).movedim(1, -1)
        rows = values.flatten(0, -2)
        sums = self.total(torch.cat([rows.sum(0), rows.new_full((1,), len(rows))]))
        count = sums[-1].detach()
        mean = sums[:-1] / count
        # This takes a second sum, since the mean of squares minus the squared mean loses precision.
        variance = self.total((rows - mean).square().sum(0)) / count
        if running_mean is not None and running_var is not None:
            with torch.no_grad():
                running_mean.lerp_(mean, momentum)
                running_var.lerp_(variance * count / (count - 1), momentum)
        y = (values - mean) * torch.rsqrt(variance + eps)
        y = y if weight is None else y * weight
        y = y if bias is None else y + bias
        return y.movedim(-1, 1).to(x.dtype)
