"""BatchNorm with the global batch's statistics, for any network and without changing it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from wgan.config.findings import ProbeResult
from wgan.fast.norms import Moments, normalized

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
        mean, variance = Moments.apply(x, [0, *range(2, x.dim())])
        # The sums are in float64, since the mean square minus the squared mean loses precision.
        mine, square = mean.double(), variance + mean.double().square()
        sums = self.total(torch.stack([torch.ones_like(mine), mine, square]) * x[:, 0].numel())
        count = sums[0].detach()
        all_mean, all_square = sums[1:] / count
        variance = (all_square - all_mean.square()).clamp(min=0).to(mean.dtype)
        mean = all_mean.to(mean.dtype)
        if running_mean is not None and running_var is not None:
            with torch.no_grad():
                running_mean.lerp_(mean.flatten(), momentum)
                running_var.lerp_((variance * count / (count - 1)).flatten().to(mean), momentum)
        return normalized(x, mean, variance, weight, bias, eps)
