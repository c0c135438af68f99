"""The moving average of the generator, which samples come from."""

import torch
from torch import Tensor, nn

from wgan.networks.copies import copy_of


class MovingAverage:
    def __init__(self, generator: nn.Module, decay: float, span: float) -> None:
        self.generator, self.decay, self.span = generator, decay, span
        self.network = copy_of(generator).eval().requires_grad_(False)
        self.weights: tuple[list[Tensor], list[Tensor]] = (
            list(self.network.parameters()),
            list(generator.parameters()),
        )
        self.buffers = [name for name, _ in generator.named_buffers()]
        if not decay:  # the same weights then, and still a network that is in eval mode
            for average, weight in zip(*self.weights, strict=True):
                average.data = weight.data

    @torch.no_grad()
    def update(self, iteration: int) -> None:
        """Short at first, or early samples would show mostly the random first weights."""
        decay = min(self.decay, (1 + iteration) / (1 / self.span + iteration))
        if decay:
            torch._foreach_lerp_(*self.weights, 1 - decay)
        for name in self.buffers:  # BatchNorm's are averages already
            self.network.get_buffer(name).copy_(self.generator.get_buffer(name))
