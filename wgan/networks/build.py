"""Builds a network from its config node, and adapts it to the shapes that the trainer uses."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from wgan import UserError
from wgan.config import classes, schema
from wgan.data.dataset import DataInfo
from wgan.networks.adapter import Adapter
from wgan.networks.first_pass import adapter_for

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
    target = getattr(model, role)["_target_"]
    if classes.is_shipped(target):
        if role == "generator":
            return Adapter(network, (model.latent_size,), data.shape, shipped=True)
        return Adapter(network, data.shape, (), shipped=True)
    make, offered = classes.find(f"model.{role}", target), keywords_for(role, model, data)
    inputs = example(role, model, data, count)
    return adapter_for(role, network, inputs, data.shape, classes.accepted(make, offered))
