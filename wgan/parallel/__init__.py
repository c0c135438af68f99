"""The parallel modes. Each answers one question: given this loss and this global batch, leave the
gradient of the global mean on the weights."""

from torch import nn

from wgan.config import Config
from wgan.parallel.compiled import CompiledShare
from wgan.parallel.ddp import Processes
from wgan.parallel.devices import Layout
from wgan.parallel.dp import Replicas
from wgan.parallel.exact import Exact
from wgan.parallel.mode import Mode, Single
from wgan.parallel.share import Share

__all__ = ["Layout", "Mode", "distribute"]

MODES: dict[str, type[Mode]] = {"single": Single, "dp": Replicas, "ddp": Processes}


def distribute(loss: nn.Module, trained: nn.Module, config: Config, layout: Layout) -> Mode:
    """The mode that `config` asks for. `trained` is the part of `loss` that gets gradients."""
    weights = [weight for weight in trained.parameters() if weight.requires_grad]
    share = Share(loss, config.precision)
    mode = Exact if config.parallel.exact else MODES[config.parallel.name]
    module = CompiledShare(share, weights) if config.compile else share
    return mode(module, weights, layout, config.parallel.micro_batch)
