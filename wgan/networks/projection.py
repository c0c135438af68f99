"""How labels reach a network: as a second argument, and in a critic through a projection."""

from torch import Tensor, nn


def call(network: nn.Module, x: Tensor, labels: Tensor | None) -> Tensor:
    """Unconditional networks take one argument, conditional ones two."""
    return network(x) if labels is None else network(x, labels)


class Projection(nn.Module):
    """A score w·h + b + e(label)·h, linear in the features h (Miyato and Koyama, 2018)."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.shared = nn.Linear(features, 1)
        self.by_class = nn.Linear(features, classes, bias=False)

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        return self.shared(features) + self.by_class(features).gather(1, labels[:, None])


class LabelledSequential(nn.Sequential):
    """A chain of layers that hands the labels, if any, to its `Projection`."""

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        for layer in self:
            x = call(layer, x, labels if isinstance(layer, Projection) else None)
        return x
