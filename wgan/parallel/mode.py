"""What all modes have in common, and the mode for one device."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from wgan.draws import Batch
from wgan.losses import Terms
from wgan.parallel.devices import Layout


class Mode(ABC):
    def __init__(
        self, share: nn.Module, weights: list[nn.Parameter], layout: Layout, micro_batch: int | None
    ) -> None:
        self.share, self.weights = share, weights
        self.layout, self.micro_batch = layout, micro_batch
        self.wrap()

    def wrap(self) -> None:  # noqa: B027
        """Set up whatever runs `share` on the devices."""

    @abstractmethod
    def backward(self, batch: Batch, scale: Tensor) -> list[Terms]:
        """Leave on the weights the gradient of `scale` × the mean cost of the global batch.

        Their `.grad` must be None before. Returns the terms of the samples that ran here.
        """


class Single(Mode):
    def backward(self, batch: Batch, scale: Tensor) -> list[Terms]:
        factor, results = scale / len(batch[0]), []
        for piece in pieces(batch, self.micro_batch):
            objective, terms = self.share(factor, *piece)
            objective.sum().backward(inputs=self.weights)
            results.append(terms)
        return results


def pieces(batch: Batch, most: int | None) -> list[Batch]:
    """The batch in runs of `most` samples, the last perhaps shorter."""
    return [batch] if most is None else list(zip(*(t.split(most) for t in batch), strict=True))


def shards(batch: Batch, count: int) -> list[Batch]:
    """The batch in `count` parts whose lengths differ by 1 at most."""
    return list(zip(*(t.tensor_split(count) for t in batch), strict=True))
