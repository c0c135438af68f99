"""Builds a network from its config node, and adapts it to the shapes that the trainer uses."""

import copy
import math
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from wgan import UserError
from wgan.config import classes, schema
from wgan.data.dataset import DataInfo
from wgan.networks.adapter import Adapter, Shape

ROLES = ("generator", "critic")
Module = TypeVar("Module", bound=nn.Module)


def keywords_for(role: str, model: schema.ModelConfig, data: DataInfo) -> dict[str, Any]:
    """Return the keywords offered to a network's class: the data's shape, and its config node."""
    return {
        "channels": data.channels,
        "size": data.size,
        "latent_size": model.latent_size,
        "classes": len(data.classes) if model.conditional else 0,
    } | {key: value for key, value in getattr(model, role).items() if key != "_target_"}


def build(
    roles: tuple[str, ...], model: schema.ModelConfig, data: DataInfo, count: int
) -> list[Adapter]:
    """Build networks on the CPU.

    A user's network is run on `count` samples, which fills any lazy layers.
    """
    networks = []
    for role in roles:
        section, target = f"model.{role}", getattr(model, role)["_target_"]
        make = classes.find(section, target)
        networks.append(classes.construct(section, make, keywords_for(role, model, data)))
        if not isinstance(networks[-1], nn.Module):
            raise UserError(f"{section}._target_: {target} must give a torch.nn.Module.")
    return [_adapted(*pair, model, data, count) for pair in zip(roles, networks, strict=True)]


def example(
    role: str, model: schema.ModelConfig, data: DataInfo, count: int
) -> tuple[Tensor, Tensor | None]:
    """Return an example input for the generator or the critic, and its labels."""
    source = torch.Generator().manual_seed(0)
    labels = torch.arange(count) % len(data.classes) if model.conditional else None
    if role == "generator":
        return torch.randn(count, model.latent_size, generator=source), labels
    return torch.rand(count, *data.shape, generator=source), labels


def copy_of(network: Module) -> Module:
    """Return a deep copy. Tensors that `forward` left on a layer are detached from their graph."""
    left = [v for m in network.modules() for v in (*vars(m).values(), *m.buffers(recurse=False))]
    memo = {id(v): v.detach().clone() for v in left if isinstance(v, Tensor) and not v.is_leaf}
    try:
        return copy.deepcopy(network, memo)
    except (TypeError, RuntimeError) as error:
        raise UserError(f"the networks and the loss must allow copy.deepcopy: {error}") from None


def _adapted(
    role: str, network: nn.Module, model: schema.ModelConfig, data: DataInfo, count: int
) -> Adapter:
    images: list[Shape] = [data.shape, (math.prod(data.shape),)]
    latents: list[Shape] = [(model.latent_size,), (model.latent_size, 1, 1)]
    scores: list[Shape] = [(), (1,), (1, 1), (1, 1, 1)]
    inputs, outputs = (latents, images) if role == "generator" else (images, scores)
    if classes.is_shipped(getattr(model, role)["_target_"]):
        return Adapter(network, inputs[0], outputs[0], shipped=True)

    (x, labels), name, problems = example(role, model, data, count), type(network).__name__, []
    for takes in inputs:
        given = f"an input of shape {_text(count, *takes)}"
        given += "" if labels is None else " and its labels"
        try:
            output = _try(network, x.reshape(count, *takes), labels)
        except Exception as error:  # the user's code
            problems.append(f"{name}.forward fails on {given}: {type(error).__name__}: {error}")
            continue
        if isinstance(output, Tensor):
            shape = output.shape or (1,)  # `squeeze` turns a single score into a scalar
            if shape in [(count, *gives) for gives in outputs]:
                return Adapter(network, takes, outputs[0], shipped=False)
        got = _text(*output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        wanted = " or ".join(_text(count, *gives) for gives in outputs[:2])
        raise UserError(
            f"model.{role}: for {given} it must return {wanted}, but {name} returns {got}."
        )
    sized = "Do data.size and data.channels suit it?"
    if role == "generator":
        sized = f"It fails on {_text(count, *latents[1])} too. Does model.latent_size suit it?"
    raise UserError(f"model.{role}: {problems[0].rstrip('.')}. {sized}")


def _try(network: nn.Module, x: Tensor, labels: Tensor | None) -> Any:
    """Run the network once with gradients enabled, and restore its buffers afterwards.

    A frozen parameter that it writes, as in a hand-written spectral norm, becomes a buffer.
    """
    buffers = {n: b.clone() for n, b in network.named_buffers() if not nn.parameter.is_lazy(b)}
    frozen = {n: w.clone() for n, w in network.named_parameters() if not w.requires_grad}
    try:
        x = x.clone().requires_grad_().clone()
        with torch.enable_grad():
            return network(x) if labels is None else network(x, labels)
    finally:
        network.zero_grad()
        for name, before in frozen.items():
            if not torch.equal(network.get_parameter(name), before):
                path, _, leaf = name.rpartition(".")
                delattr(layer := network.get_submodule(path), leaf)
                layer.register_buffer(leaf, before)
        for name, before in buffers.items():
            network.get_buffer(name).data = before


def _text(*shape: int) -> str:
    return "×".join(map(str, shape)) or "a scalar"
