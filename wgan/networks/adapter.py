"""Adapts a network to the shapes that the trainer uses."""

from torch import Tensor, nn

Shape = tuple[int, ...]


class Adapter(nn.Module):
    """Wraps a network, and reshapes its input to N×`takes` and its output to N×`gives`."""

    def __init__(self, network: nn.Module, takes: Shape, gives: Shape, shipped: bool) -> None:
        super().__init__()
        self.network, self.takes, self.gives, self.shipped = network, takes, gives, shipped

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        count = x.shape[0]
        if not self.shipped:
            x = x.reshape(count, *self.takes).clone()  # `forward` may write to its input
        output = self.network(x) if labels is None else self.network(x, labels)
        return output.reshape(count, *self.gives)
