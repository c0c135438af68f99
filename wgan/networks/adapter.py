"""Adapts a network to the shapes that the trainer uses."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

Shape = tuple[int, ...]


class Adapter(nn.Module):
    """Wraps a network, and reshapes its input to N×`takes` and its output to N×`gives`.

    A critic gives (), which is one score for each sample.
    """

    def __init__(self, network: nn.Module, takes: Shape, gives: Shape, shipped: bool) -> None:
        super().__init__()
        self.network, self.takes, self.gives, self.shipped = network, takes, gives, shipped
        self.takes_labels = True  # False for a conditional run's critic that has no such argument
        self.score_map: Shape = ()  # the height and width of a critic's map of scores

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        output = scores_in(self.outputs(x, labels))
        if self.score_map:
            output = output.mean((1, 2, 3))
        return output.reshape(x.shape[0], *self.gives)

    def outputs(self, x: Tensor, labels: Tensor | None) -> Any:
        """Return whatever the network returns."""
        if not self.shipped:
            x = x.reshape(x.shape[0], *self.takes).clone()  # `forward` may write to its input
        labelled = labels is not None and self.takes_labels
        return self.network(x, labels) if labelled else self.network(x)


def all_outputs(critic: Adapter, x: Tensor, labels: Tensor | None) -> Tensor:
    """Return every tensor that a critic returns, joined to one row for each sample.

    Of a tensor that has no row for each sample, every row gets the sum.
    """
    count, leaves = len(x), tree_leaves(critic.outputs(x, labels))
    rows = [
        leaf.reshape(count, -1) if leaf.shape[:1] == (count,) else leaf.sum().expand(count, 1)
        for leaf in leaves
        if isinstance(leaf, Tensor)
    ]
    return torch.cat(rows, 1)


def scores_in(output: Any) -> Any:
    """Return the first item of a critic's tuple or list, and any other output as it is."""
    return output[0] if isinstance(output, tuple | list) and output else output


def as_text(*shape: int) -> str:
    return "×".join(map(str, shape)) or "a scalar"
