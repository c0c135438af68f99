"""Imports and builds the classes that a config's `_target_` names: networks, losses, data sets."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from wgan import UserError
from wgan.config.nested import RECURSIVE, built, targets_in
from wgan.config.values import as_typed
from wgan.system import user_code

SECTIONS = "model.generator", "model.critic", "loss", "data"  # the nodes that may name a class
TARGET_KEYS = tuple(f"{section}._target_" for section in SECTIONS)


def is_shipped(target: str) -> bool:
    """Whether it is a preset or a shipped loss. Other paths in wgan could lead to any function."""
    module, _, name = target.rpartition(".")
    if module == "wgan.losses":
        losses = importlib.import_module(module)
        found = getattr(losses, name, None)
        return isinstance(found, type) and issubclass(found, losses.Loss)
    return module == "wgan.networks" and name in importlib.import_module(module).__all__


def node_of(values: Mapping[str, Any], section: str) -> Mapping[str, Any]:
    return reduce(getitem, section.split("."), values)


def targets(values: Mapping[str, Any]) -> dict[str, str]:
    """Return each `_target_` that a run with this config imports, by its dotted key."""
    found = (targets_of(section, node_of(values, section)) for section in SECTIONS)
    return {key: target for each in found for key, target in each.items()}


def targets_of(section: str, node: Mapping[str, Any]) -> dict[str, str]:
    """Return the class that a node names, and those of its keywords that are built."""
    return targets_in(node if node.get(RECURSIVE) else {"_target_": node.get("_target_")}, section)


def require_trust(named: Mapping[str, str], source: Path, consent: str) -> None:
    """Refuse a saved config's classes from outside the package: importing one runs its code."""
    if foreign := [f"{key}={target}" for key, target in named.items() if not is_shipped(target)]:
        raise UserError(
            f"{source} names code from outside this package: {', '.join(foreign)}. "
            f"Opening it would import and run that code. If you trust it, add {consent}."
        )


def find(section: str, target: str) -> Callable[..., Any]:
    """Import `target` from an installed module or the working folder. `section` is for errors."""
    key, (module, _, name) = f"{section}._target_", target.rpartition(".")
    _make_importable(target)
    try:
        make = getattr(importlib.import_module(module), name)
    except Exception as error:  # the user's code
        raise _import_error(key, target, error) from None
    except SystemExit:
        raise UserError(
            f"{key}: {module.replace('.', '/')}.py exits when it is imported, as a script that "
            'parses its arguments does. Move that part under `if __name__ == "__main__":`, and '
            f"give {name} its settings as keywords: +{section}.NAME=VALUE."
        ) from None
    if not callable(make):
        raise UserError(f"{key}: {target} is not a class. Give MODULE.CLASS.")
    return make


def _make_importable(target: str) -> None:
    if not is_shipped(target):
        user_code.named_packages.add(target.partition(".")[0])
        if str(Path.cwd()) not in sys.path:
            sys.path.insert(0, str(Path.cwd()))


def _import_error(key: str, target: str, error: BaseException) -> UserError:
    if user_code.lines_of(error) or isinstance(error, SyntaxError):
        return UserError(f"{key}: importing {target} fails:\n{user_code.describe(error)}")
    return UserError(
        f"{key}: cannot import {target} ({error}). "
        f"Give MODULE.CLASS, for a module that is installed or a file in {Path.cwd()}."
    )


def accepts(make: Callable[..., Any], keyword: str) -> bool:
    # A module without its own __init__ inherits torch's, which declares **kwargs but takes none.
    if getattr(getattr(make, "__init__", None), "__module__", None) == "torch.nn.modules.module":
        return False
    parameters = inspect.signature(make).parameters.values()
    return any(p.name == keyword or p.kind is p.VAR_KEYWORD for p in parameters)


def requires(make: Callable[..., Any], keyword: str) -> bool:
    """Whether `make` needs a keyword: it has no default, or hands it on to a shipped loss."""
    if (parameter := inspect.signature(make).parameters.get(keyword)) is None:
        parent = shipped_parent(make)
        return parent is not None and accepts(make, keyword) and requires(parent, keyword)
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic


def shipped_parent(make: Callable[..., Any]) -> type | None:
    """Return the nearest class of `wgan.losses` that `make` is a subclass of."""
    parents = getattr(make, "__mro__", ())[1:]
    return next((parent for parent in parents if parent.__module__ == "wgan.losses"), None)


def accepted(make: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in offered.items() if key != RECURSIVE and accepts(make, key)}


def as_call(name: str, keywords: Mapping[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={as_typed(value)}' for key, value in keywords.items())})"


def construct(section: str, make: Callable[..., Any], offered: Mapping[str, Any]) -> Any:
    """Call `make` with those of the offered keywords that it accepts."""
    keywords, name = accepted(make, offered), getattr(make, "__name__", make)
    for keyword in inspect.signature(make).parameters:
        if keyword not in keywords and requires(make, keyword):
            raise UserError(f"{section}: {name} needs {keyword}. Write +{section}.{keyword}=VALUE.")
    arguments = keywords
    if offered.get(RECURSIVE):
        for target in targets_in(keywords).values():
            _make_importable(target)
        arguments = built(section, keywords)
    try:
        made = make(**arguments)
    except UserError as error:  # a shipped class's message begins with the keyword
        raise UserError(f"{section}.{error}") from None
    except Exception as error:  # the user's code
        message = f"{section}: {as_call(str(name), keywords)} fails:\n{user_code.describe(error)}"
        if offered.get(RECURSIVE):
            with suppress(Exception):
                make(**keywords)
                message += (
                    "\nA keyword with a _target_ is built first, but this class takes the dict. "
                    f"Add +{section}.{RECURSIVE}=false."
                )
        raise UserError(message) from None
    if hasattr(made, "named_modules") and not hasattr(made, "training"):
        raise UserError(f"{section}: {type(made).__name__}.__init__ must call super().__init__().")
    return made
