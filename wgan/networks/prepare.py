"""Both networks of a run: built from its seed, tried once, and refused if they cannot train."""

import random
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from wgan.config import Config
from wgan.data import DataInfo
from wgan.data.draws import Stream, rng
from wgan.errors import UserError
from wgan.networks.build import SHIPPED, build_network, unused_keys
from wgan.networks.pair import FP16_INNER_SCALE, Pair
from wgan.networks.penalty_path import obstacle
from wgan.networks.projection import call

ROLES = ("generator", "critic")
TRIAL_BATCH = 5


def prepare_networks(config: Config, data: DataInfo) -> tuple[Pair, list[str]]:
    """The networks, in float32 on the CPU, and what the user should know about them."""
    if config.model.conditional and len(data.classes) < 2:
        raise UserError(
            "model.conditional=true needs two classes or more: "
            "put every image in a subfolder of data.root that is named for its class."
        )
    seed = int(rng(config.seed, Stream.WEIGHTS).integers(2**32))
    for set_seed in (torch.manual_seed, np.random.seed, random.seed):
        set_seed(seed)
    generator, critic = (build_network(role, config.model, data) for role in ROLES)
    _refuse_batch_norm(config, generator, critic)
    notes = list(_try_out(config, data, generator, critic)) if has_own_network(config) else []
    for role in ROLES:
        if keys := unused_keys(role, config.model):
            notes.append(f"Not passed on, since the {role} has no such keyword: {', '.join(keys)}")

    reason = obstacle(critic) if config.loss.tuned else "loss.tuned is false"
    if config.loss.name == "gp":
        notes.append(f"Penalty path: plain, since {reason}" if reason else "Penalty path: tuned")
    # Only for layers that we know: a `view` in somebody's forward fails on channels-last.
    if obstacle(critic) is None:
        critic.to(memory_format=torch.channels_last)
    if config.model.generator["_target_"] in SHIPPED:
        generator.to(memory_format=torch.channels_last)
    inner_scale = FP16_INNER_SCALE if config.precision == "fp16" else 1.0
    return Pair(generator, critic, config.model.pixel_range, reason is None, inner_scale), notes


def has_own_network(config: Config) -> bool:
    """The shipped ones have tests, so a run need not spend time and memory on trying them."""
    return any(getattr(config.model, role)["_target_"] not in SHIPPED for role in ROLES)


def batch_norms(network: nn.Module) -> list[str]:
    """The layers that normalise by the batch's statistics. Frozen ones do not."""
    return [
        name
        for name, layer in network.named_modules()
        if isinstance(layer, _BatchNorm) and (layer.training or not layer.track_running_stats)
    ]


def trial_inputs(config: Config, data: DataInfo) -> tuple[Tensor, Tensor, Tensor | None]:
    """A few latents, images and labels."""
    source = torch.Generator().manual_seed(0)
    z = torch.randn(TRIAL_BATCH, config.model.latent_size, generator=source)
    x = torch.rand(TRIAL_BATCH, data.channels, data.size, data.size, generator=source)
    y = torch.arange(TRIAL_BATCH) % len(data.classes) if config.model.conditional else None
    return z, x, y


def _refuse_batch_norm(config: Config, generator: nn.Module, critic: nn.Module) -> None:
    for role, network in zip(ROLES, (generator, critic), strict=True):
        network.train()
        if not (layers := batch_norms(network)):
            continue
        found = f"the {role} has BatchNorm (layer {layers[0]})"
        way_out = f"Use a norm over each sample: model.{role}.norm=group, or nn.GroupNorm"
        if role == "critic" and config.loss.name == "gp":
            raise UserError(
                f"{found}, which makes each score depend on the other samples, while the penalty "
                f"is on each sample's own gradient. {way_out}."
            )
        if any(isinstance(layer, nn.SyncBatchNorm) for layer in network.modules()):
            raise UserError(
                f"the {role} has SyncBatchNorm, which works under ddp on GPUs only. Use plain "
                "BatchNorm: it gets the global batch's statistics in every mode."
            )
        if config.parallel.exact or config.parallel.micro_batch:
            key = "parallel.exact" if config.parallel.exact else "parallel.micro_batch"
            raise UserError(
                f"{found}, which needs the whole batch at once, but {key} runs it in "
                f"separate slices. {way_out}; or do without {key}."
            )
        if config.compile and config.parallel.name == "ddp":
            raise UserError(
                f"{found}, whose statistics a compiled step cannot share between workers. "
                f"{way_out}; or set compile=false."
            )
        if config.train.batch_size < 2:
            raise UserError(f"{found}, so train.batch_size must be at least 2.")


def _try_out(
    config: Config, data: DataInfo, generator: nn.Module, critic: nn.Module
) -> Iterator[str]:
    """Check shapes and pixels. This pass also gives lazy layers their weights."""
    z, x, y = trial_inputs(config, data)
    fake = _forward("generator", generator, z, y, [x.shape])
    scores = _forward("critic", critic, x, y, [(TRIAL_BATCH,), (TRIAL_BATCH, 1)])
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
