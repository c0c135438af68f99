"""Finds a run's BatchNorm layers, and checks that they can get the global batch's statistics."""

from typing import Any, TypeGuard

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from wgan import UserError
from wgan.config import Config
from wgan.core.objective import Networks
from wgan.networks.build import ROLES


def is_batch_norm(layer: Any) -> TypeGuard[_BatchNorm]:
    return isinstance(layer, _BatchNorm) and (layer.training or not layer.track_running_stats)


def batch_norms(network: nn.Module) -> list[str]:
    """Return the names of the layers that normalise by the batch's statistics."""
    return [name for name, layer in network.named_modules() if is_batch_norm(layer)]


def require_usable_batch_norm(config: Config, networks: Networks) -> None:
    parallel, batch = config.parallel, config.train.batch_size
    for role in ROLES:
        network = getattr(networks, role).network
        if not (layers := batch_norms(network)):
            continue
        found = f"the {role} has BatchNorm (layer {layers[0]})"
        if any(isinstance(layer, nn.SyncBatchNorm) for layer in network.modules()):
            raise UserError(
                f"the {role} has SyncBatchNorm, which works under ddp on GPUs only. Use plain "
                "BatchNorm: it gets the global batch's statistics in every mode."
            )
        if parallel.exact or (parallel.micro_batch or batch) < batch:
            key = "parallel.exact" if parallel.exact else "parallel.micro_batch"
            raise UserError(
                f"{found}, which needs the whole batch at once, but {key} runs it in separate "
                f"slices. Use a norm over each sample: model.{role}.norm=group, or nn.GroupNorm; "
                f"or do without {key}."
            )
        if batch < 2:
            raise UserError(f"{found}, so train.batch_size must be at least 2.")
