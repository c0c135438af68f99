"""BatchNorm statistics for the EMA generator. The live generator's belong to other weights."""

from collections.abc import Iterable

import torch
from torch.nn.modules.batchnorm import _NormBase

from wgan.data.batch import Batch
from wgan.networks.adapter import Adapter
from wgan.networks.build import copy_of
from wgan.system.seeding import globals_restored, seed_globals

PASSES = 32
PASS_SIZE = 64  # at most, since one device runs them


@torch.no_grad()
def with_own_statistics(ema: Adapter, live: Adapter, batches: Iterable[Batch]) -> Adapter:
    """Return a copy of `ema` whose running statistics are their means over `batches`.

    A layer that is in eval mode in the `live` generator keeps its statistics. If no layer needs new
    ones, return `ema` itself.
    """
    names = [
        name
        for name, layer in live.named_modules()
        if isinstance(layer, _NormBase) and layer.training and layer.track_running_stats
    ]
    if not names:
        return ema
    # The passes run in a second copy, since a user's generator may write other buffers too.
    fitted, scratch = copy_of(ema), copy_of(ema)
    norms = {name: scratch.get_submodule(name).train() for name in names}
    devices = [next(ema.parameters()).device]
    with globals_restored(devices):
        seed_globals(0, devices)  # for noise inputs
        for count, batch in enumerate(batches, 1):
            for norm in norms.values():
                norm.momentum = 1 / count  # type: ignore[assignment]
            scratch(batch.latents, batch.labels)
    for name, norm in norms.items():
        for statistic in "running_mean", "running_var":
            fitted.get_buffer(f"{name}.{statistic}").copy_(norm.get_buffer(statistic))
    return fitted
