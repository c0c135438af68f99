"""What the networks and the loss must satisfy. A failed check says what to change."""

import torch
from torch import Tensor
from torch.nn.modules.conv import _ConvNd

from wgan import UserError
from wgan.checks.loss import example_inputs
from wgan.config import Config
from wgan.config.findings import ProbeResult
from wgan.core.objective import Networks, Objective
from wgan.data.batch import Batch
from wgan.data.dataset import DataInfo
from wgan.networks.adapter import Adapter
from wgan.networks.build import copy_of


def why_uncapturable(
    networks: Networks, config: Config, probe: ProbeResult, data: DataInfo, count: int
) -> str | None:
    """Return why a graph cannot replay the networks and the loss, or None if it can.

    A graph replays fixed operations, so nothing may use a global generator or read a tensor's
    values. Tensors on the `meta` device have no values, so a pass there fails if one is read.
    """
    if probe.why_not_dealt or probe.faults:
        return probe.why_not_dealt or probe.faults[0].partition(". ")[0]
    x, _, eps, z, labels = example_inputs(config, data, count)
    batch = Batch(x.byte(), z, labels=labels, keys=torch.arange(count) if probe.dealt else None)
    batches = batch._replace(eps=eps), batch
    meta, subject = torch.device("meta"), copy_of(networks).to("meta")
    try:
        with meta:
            for role, batch in zip(("critic", "generator"), batches, strict=True):
                Objective(subject, role, config).terms(batch.to(meta))
            with torch.no_grad():
                subject.loss.constrain(list(subject.critic.parameters()))
    except Exception as error:  # the user's code
        cause = str(error).partition("\n")[0]
        return (
            "the networks or the loss read a tensor's values, as .item(), .tolist() and "
            f"`if tensor` do, or keep a tensor outside their parameters and buffers ({cause})"
        )
    return None


def require_called_convolutions(network: Adapter, x: Tensor, y: Tensor | None) -> None:
    network = copy_of(network)
    idle = {m for m in network.modules() if isinstance(m, _ConvNd) and m.bias is None}
    for layer in idle:
        layer.register_forward_pre_hook(lambda layer, _: idle.discard(layer))
    network(x, y)
    if idle:
        raise UserError(
            f"log.gradients=true watches each convolution's output, but {idle.pop()} has no bias "
            "and is never called as a layer. Call it, or turn log.gradients off."
        )


def require_sample_per_device(config: Config, probe: ProbeResult, devices: int) -> None:
    if config.train.batch_size < devices and not (probe.sliced or config.parallel.exact):
        raise UserError(
            f"train.batch_size is {config.train.batch_size}, fewer samples than the {devices} "
            f"devices. It is the global batch: make it at least {devices}, or use fewer devices."
        )
