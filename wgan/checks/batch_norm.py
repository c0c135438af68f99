"""Finds a run's BatchNorm layers, and checks that they can get the global batch's statistics."""

from collections.abc import Callable
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from wgan import UserError
from wgan.config.job import Job
from wgan.core.objective import Networks
from wgan.networks.build import ROLES, copy_of


def is_batch_norm(layer: Any) -> TypeGuard[_BatchNorm]:
    return isinstance(layer, _BatchNorm) and (layer.training or not layer.track_running_stats)


def batch_norms(network: nn.Module) -> list[str]:
    """Return the names of the layers that normalise by the batch's statistics."""
    return [name for name, layer in network.named_modules() if is_batch_norm(layer)]


def hide_batch_norms(networks: Networks) -> None:
    """Put BatchNorm in eval mode for the other probes, since the strategies take care of it."""
    for layer in networks.modules():
        if is_batch_norm(layer):
            layer.eval().running_mean = torch.zeros(layer.num_features)
            layer.running_var = torch.ones(layer.num_features)


class BatchNormUse(TorchFunctionMode):
    """Finds the two uses of BatchNorm that work only with the whole batch on one device."""

    def __init__(self, networks: Networks, run: Callable[[Networks], Tensor]) -> None:
        """Try a pass, and its backward pass, on a copy of the networks."""
        super().__init__()
        self.calls = self.calls_in_scope = self.gradients = 0
        subject = copy_of(networks)
        for layer in filter(is_batch_norm, subject.modules()):
            layer.register_forward_pre_hook(self._count_call)
        with self:
            total = run(subject)
        # Such a gradient would lack the part that the other replicas' samples contribute.
        self.inner_gradient = self.gradients > 0
        total.backward()
        # `global_statistics` is a scope like this one, and a recomputed layer runs outside it.
        self.escapes = self.calls > self.calls_in_scope

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if func is F.batch_norm and kwargs["training"]:
            self.calls_in_scope += 1
            if output.requires_grad:
                output.register_hook(self._count_gradient)
        return output

    def _count_call(self, *_: Any) -> None:
        self.calls += 1

    def _count_gradient(self, _: Tensor) -> None:
        self.gradients += 1

    @property
    def reasons(self) -> list[str]:
        """Why the run needs a slice that holds the whole batch."""
        found = {
            "BatchNorm is recomputed in the backward pass, or has its own formula": self.escapes,
            "the loss takes a gradient through BatchNorm": self.inner_gradient,
        }
        return [reason for reason, applies in found.items() if applies]


def require_usable_batch_norm(job: Job, networks: Networks) -> None:
    parallel, batch = job.config.parallel, job.config.train.batch_size
    parts = {role: getattr(networks, role).network for role in ROLES}
    began = job.saved["config"]["parallel"] if job.saved else {}
    # Earlier releases allowed BatchNorm in a loss beside these keys, and their runs must resume.
    if not (began.get("micro_batch") or began.get("exact")):
        parts["loss"] = networks.loss
    for role, network in parts.items():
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
            cure = f"Use a norm over each sample: model.{role}.norm=group, or nn.GroupNorm"
            if role == "loss":
                cure = "Put a feature network in eval mode"
            raise UserError(
                f"{found}, which needs the whole batch at once, but {key} runs it in separate "
                f"slices. {cure}; or do without {key}."
            )
        if batch < 2:
            raise UserError(f"{found}, so train.batch_size must be at least 2.")
