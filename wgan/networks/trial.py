"""A first pass through a user's networks, so that a mistake is an error before training."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from wgan.config import Config
from wgan.data import DataInfo
from wgan.errors import UserError
from wgan.networks.copies import copy_of
from wgan.networks.pair import Pair
from wgan.networks.projection import call

TRIAL_BATCH = 5


def trial_inputs(config: Config, data: DataInfo) -> tuple[Tensor, Tensor, Tensor | None]:
    """A few latents, images and labels."""
    source = torch.Generator().manual_seed(0)
    z = torch.randn(TRIAL_BATCH, config.model.latent_size, generator=source)
    x = torch.rand(TRIAL_BATCH, data.channels, data.size, data.size, generator=source)
    y = torch.arange(TRIAL_BATCH) % len(data.classes) if config.model.conditional else None
    return z, x, y


def try_out(
    config: Config, data: DataInfo, generator: nn.Module, critic: nn.Module
) -> Iterator[str]:
    """Check shapes and pixels. This pass also gives lazy layers their weights."""
    z, x, y = trial_inputs(config, data)
    convolutions = {
        m for net in (generator, critic) for m in net.modules() if isinstance(m, _ConvNd)
    }
    idle = {m for m in convolutions if m.bias is None and config.log.gradients}
    hooks = [m.register_forward_pre_hook(lambda layer, _: idle.discard(layer)) for m in idle]
    fake = _forward("generator", generator, z, y, [x.shape])
    scores = _forward("critic", critic, x, y, [(TRIAL_BATCH,), (TRIAL_BATCH, 1)])
    for hook in hooks:
        hook.remove()
    if idle:
        raise UserError(
            f"log.gradients=true watches each convolution's output, but {idle.pop()} has no bias "
            "and is never called as a layer. Call it, or turn log.gradients off."
        )
    low, high = config.model.pixel_range
    if fake.min() < low or fake.max() > high:
        yield (
            f"WARNING: the generator's pixels ({fake.min():.2f} to {fake.max():.2f}) leave "
            f"model.pixel_range=[{low:g},{high:g}]. If it ends in tanh, set it to [-1,1]."
        )
    for role, network, output in ("generator", generator, fake), ("critic", critic, scores):
        weights = {name: w for name, w in network.named_parameters() if w.requires_grad}
        if not (weights and output.requires_grad):
            raise UserError(f"model.{role}: its output depends on no trainable weight.")
        try:
            gradients = torch.autograd.grad(output.sum(), list(weights.values()), allow_unused=True)
        except RuntimeError as error:
            raise UserError(
                f"model.{role} cannot be differentiated. If its forward calls backward(), use "
                f"torch.autograd.grad there instead. PyTorch says: {error}"
            ) from None
        # DDP would wait for their gradients in vain.
        if unused := [name for name, g in zip(weights, gradients, strict=True) if g is None]:
            for name in unused:
                weights[name].requires_grad_(False)
            yield f"Not trained, since the {role}'s output does not use them: {', '.join(unused)}"
        network.zero_grad()
    if config.loss.name == "gp":
        _try_penalty(copy_of(critic), x, y)


def _try_penalty(critic: nn.Module, x: Tensor, y: Tensor | None) -> None:
    try:
        gradient = Pair(nn.Identity(), critic).input_gradient(x, y)
        if gradient.requires_grad:
            gradient.square().sum().backward()
    except RuntimeError as error:
        raise UserError(
            f"model.critic: the penalty differentiates it twice, which fails: {error}. "
            "Replace that layer, or use loss=clip."
        ) from None


def _forward(
    role: str, network: nn.Module, x: Tensor, y: Tensor | None, shapes: list[tuple[int, ...]]
) -> Tensor:
    given = f"an input of shape {_shape(x.shape)}" + ("" if y is None else " and its labels")
    # With gradients on, like the penalty's pass; on copies, so that running statistics stay new.
    buffers = {n: b.clone() for n, b in network.named_buffers() if not nn.parameter.is_lazy(b)}
    try:
        output = call(network, x.clone().requires_grad_().clone(), y)
    except Exception as error:
        raise UserError(
            f"model.{role}: {type(network).__name__}.forward fails on {given}: "
            f"{type(error).__name__}: {error}"
        ) from None
    for name, before in buffers.items():
        network.get_buffer(name).data = before
    if not isinstance(output, Tensor) or output.shape not in shapes:
        got = _shape(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise UserError(
            f"model.{role}: for {given} it must return {' or '.join(map(_shape, shapes))}, "
            f"but {type(network).__name__} returns {got}."
        )
    return output


def _shape(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape)) or "a scalar"
