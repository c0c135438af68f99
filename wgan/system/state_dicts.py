"""Operations on nested dicts of tensors."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor


def portable(value: Any) -> Any:
    """Copy nested dicts, with each tensor on the CPU and contiguous."""
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    if isinstance(value, dict):
        return {key: portable(item) for key, item in value.items()}
    return value


def tensors(value: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yield each tensor of nested dicts, with its dotted name."""
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from tensors(item, f"{name}.{key}" if name else str(key))
