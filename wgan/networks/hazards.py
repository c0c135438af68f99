"""Ways in which a network can make the device count matter, each found by trying it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from wgan.config import Config
from wgan.data import DataInfo
from wgan.networks.copies import copy_of
from wgan.networks.pair import Pair
from wgan.networks.projection import call
from wgan.networks.trial import trial_inputs


def find_hazards(networks: Pair, config: Config, data: DataInfo) -> list[str]:
    """A sentence for each fault of either network."""
    z, x, y = trial_inputs(config, data)
    hazards = []
    for role, inputs in ("generator", z), ("critic", x):
        try:
            for hazard in _probe(copy_of(getattr(networks, role)), inputs, y):
                hazards.append(f"the {role} {hazard}")
        except (RuntimeError, ValueError, AssertionError) as error:  # the first pass has worked
            hazards.append(f"the {role} fails on a part of a batch ({error}).")
    return hazards


class _BackwardSpy(TorchFunctionMode):
    called = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.called |= func in (Tensor.backward, torch.autograd.backward)
        return func(*args, **(kwargs or {}))


def _probe(network: nn.Module, x: Tensor, y: Tensor | None) -> Iterator[str]:
    for layer in network.modules():
        if isinstance(layer, _BatchNorm):  # it mixes and writes, but the modes take care of it
            layer.running_mean, layer.running_var = (
                torch.zeros(layer.num_features),
                torch.ones(layer.num_features),
            )
            layer.eval()

    def run(subject: nn.Module, rows: slice = slice(None)) -> Tensor:
        inputs = x[rows].clone().requires_grad_().clone()
        return call(subject, inputs, None if y is None else y[rows]).reshape(len(inputs), -1)

    def fresh(rows: slice = slice(None)) -> Tensor:
        return run(copy_of(network), rows).detach()

    subject = copy_of(network)
    with _BackwardSpy() as spy:
        output = run(subject)
    if spy.called:
        yield (
            "calls backward() in forward, which adds to the real weights' gradients. "
            "Use torch.autograd.grad."
        )
    else:
        output.sum().backward()  # so that backward hooks write their buffers too
    before, after = (
        network.state_dict() | dict(network.named_buffers()),
        subject.state_dict() | dict(subject.named_buffers()),
    )
    written = [n for n, t in after.items() if n not in before or not torch.equal(t, before[n])]
    if written:
        yield (
            f"writes {written[0]} in forward or in a hook, and each replica writes its own, "
            "from its own samples. Keep no state there."
        )
    if not torch.equal(output, fresh()):
        yield (
            "draws its own random numbers (dropout, noise), which fall on other samples when the "
            "batch is split. Remove that, or take the noise from the latent."
        )
        return
    pieces = torch.cat([fresh(slice(0, 2)), fresh(slice(2, None))])
    if not torch.allclose(output, pieces, rtol=1e-4, atol=1e-5):
        yield (
            "mixes samples: one sample's output depends on the others in its pass, and so on how "
            "the batch is split. Use statistics of each sample alone, or stock BatchNorm."
        )
