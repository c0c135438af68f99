"""Reads a network's weights from a file that another program has saved."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from wgan import UserError
from wgan.networks.adapter import as_text
from wgan.system import state_dicts

Weights = dict[str, Tensor]
MAX_NAMES = 5  # in each part of an error


def read_weights(key: str, path: Path, own: Weights) -> Weights:
    """Return the state dict in the file that has the names and shapes of `own`.

    Its names may have any common prefix: DataParallel's and DDP's `module.`, or its key in a
    script's checkpoint. `key` is the config key that gave the path.
    """
    groups: dict[str, Weights] = defaultdict(dict)
    for name, tensor in _tensors(key, path).items():
        parts = [part for part in name.split(".") if part != "_orig_mod"]  # from torch.compile
        for depth in range(len(parts)):
            groups[".".join(parts[:depth])][".".join(parts[depth:])] = tensor
    # The network itself may have compiled layers.
    names = {name.replace("_orig_mod.", ""): name for name in own}
    own = {plain: own[name] for plain, name in names.items()}

    fitting = [prefix for prefix, group in groups.items() if not _differences(group, own)]
    if len(fitting) > 1:
        raise UserError(
            f"{key}: {path} holds several state dicts that fit: {', '.join(fitting)}. "
            "Save the one that you mean in a file of its own."
        )
    if not fitting:
        closest = max(groups.values(), key=lambda group: len(group.keys() & own.keys()))
        raise UserError(f"{key}: {path} does not fit. {' '.join(_differences(closest, own))}")
    weights = groups[fitting[0]]
    for name, tensor in weights.items():
        if not tensor.isfinite().all() and own[name].isfinite().all():
            raise UserError(f"{key}: in {path}, {name} is not finite. Take an earlier file.")
    return {names[name]: tensor for name, tensor in weights.items()}


def _tensors(key: str, path: Path) -> Weights:
    cure = "Write the weights alone, with torch.save(network.state_dict(), FILE)."
    try:
        with path.open("rb") as file:
            content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many kinds for a damaged file
        if isinstance(error, OSError) and error.filename:
            raise UserError(f"{key}: {path} cannot be read: {error.strerror}.") from None
        problem = "is damaged, or holds more than tensors and plain values"
        with suppress(Exception):
            if objects := sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path)):
                problem = (
                    f"holds more than tensors and plain values: {', '.join(objects[:MAX_NAMES])}"
                )
        raise UserError(f"{key}: {path} {problem}. {cure}") from None
    content = dict(enumerate(content)) if isinstance(content, list | tuple) else content
    if not (isinstance(content, dict) and (found := dict(state_dicts.tensors(content)))):
        raise UserError(f"{key}: {path} holds no state dict. {cure}")
    return found


def _differences(found: Weights, own: Weights) -> list[str]:
    """Return a sentence for each way in which `found` differs from `own`."""
    # Older versions of torch did not count BatchNorm's batches.
    lacking = [n for n in own if n not in found and not n.endswith("num_batches_tracked")]
    shapes = [
        f"{name} is {as_text(*found[name].shape)} in the file, and {as_text(*ours.shape)} in the "
        "network"
        for name, ours in own.items()
        if name in found and found[name].shape != ours.shape
    ]
    kinds = (
        ("It lacks ", ", ", lacking),
        ("The network has no place for ", ", ", [name for name in found if name not in own]),
        ("", "; ", shapes),
    )
    return [
        f"{start}{comma.join(items[:MAX_NAMES])}"
        + (f", and {len(items) - MAX_NAMES} more." if items[MAX_NAMES:] else ".")
        for start, comma, items in kinds
        if items
    ]
