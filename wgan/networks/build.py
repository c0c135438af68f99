"""From a config node with a `_target_` to a network."""

import importlib
import inspect
import sys
from pathlib import Path
from typing import Any

from torch import nn

from wgan.config.schema import Model
from wgan.data import DataInfo
from wgan.errors import UserError

SHIPPED = {
    "wgan.networks.Critic",
    "wgan.networks.DeepCritic",
    "wgan.networks.DeepGenerator",
    "wgan.networks.Generator",
    "wgan.networks.PaperCritic",
    "wgan.networks.PaperGenerator",
    "wgan.networks.SharpGenerator",
    "wgan.networks.WideCritic",
    "wgan.networks.WideGenerator",
}


def keywords_for(role: str, model: Model, data: DataInfo) -> dict[str, Any]:
    """Of the data's shape and the keys of its config node, those that the class accepts."""
    node = getattr(model, role)
    offered = {
        "channels": data.channels,
        "size": data.size,
        "latent_size": model.latent_size,
        "classes": len(data.classes) if model.conditional else 0,
    } | {key: value for key, value in node.items() if key != "_target_"}
    make = _import(role, node["_target_"])
    return {key: value for key, value in offered.items() if _accepts(make, key)}


def build_network(role: str, model: Model, data: DataInfo) -> nn.Module:
    """`role` is generator or critic."""
    target = getattr(model, role)["_target_"]
    make, keywords = _import(role, target), keywords_for(role, model, data)
    if target in SHIPPED and (stray := unused_keys(role, model)):
        raise UserError(f"{stray[0]} is no keyword of {target}. Remove it: '~{stray[0]}'.")
    try:
        network = make(**keywords)
    except UserError as error:
        raise UserError(f"model.{role}.{error}") from None
    except (TypeError, ValueError) as error:
        raise UserError(
            f"model.{role}: {target} cannot be built from {keywords}: {error}. "
            f"To add a keyword, write +model.{role}.NAME=VALUE."
        ) from None
    if not isinstance(network, nn.Module):
        raise UserError(f"model.{role}._target_: {target} must give a torch.nn.Module.")
    return network


def unused_keys(role: str, model: Model) -> list[str]:
    """The keys of the node that its class does not accept."""
    node = getattr(model, role)
    make = _import(role, node["_target_"])
    return [f"model.{role}.{key}" for key in node if key != "_target_" and not _accepts(make, key)]


def _accepts(make: Any, key: str) -> bool:
    parameters = inspect.signature(make).parameters.values()
    return any(p.name == key or p.kind is p.VAR_KEYWORD for p in parameters)


def _import(role: str, target: str) -> Any:
    module, _, name = target.rpartition(".")
    if target not in SHIPPED and str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        make = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError, SyntaxError) as error:
        raise UserError(
            f"model.{role}._target_: cannot import {target} ({error}). "
            f"Give MODULE.CLASS, for a module that is installed or a file in {Path.cwd()}."
        ) from None
    if not callable(make):
        raise UserError(f"model.{role}._target_: {target} is not a class. Give MODULE.CLASS.")
    return make
