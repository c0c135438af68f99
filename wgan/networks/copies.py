"""Copies of networks, also of those that keep tensors from a forward pass."""

import copy

from torch import Tensor, nn

from wgan.errors import UserError


def copy_of(network: nn.Module) -> nn.Module:
    """A deep copy. Tensors that `forward` left on a layer are taken without their graph."""
    left = [v for m in network.modules() for v in (*vars(m).values(), *m.buffers(recurse=False))]
    memo = {id(v): v.detach().clone() for v in left if isinstance(v, Tensor) and not v.is_leaf}
    try:
        return copy.deepcopy(network, memo)
    except (TypeError, RuntimeError) as error:
        raise UserError(f"{type(network).__name__} must allow copy.deepcopy: {error}") from None
