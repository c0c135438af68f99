"""The default networks: small enough for a laptop, and deeper for larger images."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wgan.networks.convolution import ConvTranspose
from wgan.networks.layers import (
    GROUPS,
    FlattenPixels,
    LayeredGenerator,
    UnflattenPixels,
    check_width,
    norm_layer,
    score_layer,
)
from wgan.networks.projection import LabelledSequential

SHARPNESS = 8.0


class Modes(nn.Module):
    """Adds to a latent which of some learned directions it points in, as a nearly one-hot code.

    Digits are islands. A generator that is smooth in its latent has to draw the water between
    them, and the steep code lets it cross quickly.
    """

    def __init__(self, latent_size: int, count: int) -> None:
        super().__init__()
        self.directions = nn.Parameter(torch.randn(count, latent_size))
        self.gain = 1.5 * math.sqrt(latent_size)  # a little louder than the latent itself

    def forward(self, z: Tensor) -> Tensor:
        closeness = F.linear(z, F.normalize(self.directions))
        return torch.cat([z, self.gain * (SHARPNESS * closeness).softmax(1)], 1)


def _widths(size: int, filters: int) -> list[int]:
    """Channels after each halving of the side, until it is 8 or less."""
    halvings = max(2, math.ceil(math.log2(size / 8)))
    return [filters * 2**i for i in range(halvings)]


class Generator(LayeredGenerator):
    def __init__(
        self,
        channels: int,
        size: int,
        latent_size: int,
        classes: int,
        norm: str,
        filters: int,
        units: int,
        modes: int,
    ) -> None:
        check_width("filters", filters, GROUPS)
        check_width("units", units)
        check_width("modes", modes)
        widths = _widths(size, filters)[::-1]
        side = math.ceil(size / 2 ** len(widths))
        layers = [
            # A label names its island already.
            nn.Identity() if classes else Modes(latent_size, modes),
            nn.Linear(latent_size + (latent_size if classes else modes), units),
            norm_layer(norm, units, flat=True),
            nn.ReLU(True),
            nn.Linear(units, widths[0] * side * side),
            UnflattenPixels(side),
        ]
        for inputs, outputs in zip(widths, [*widths[1:], channels], strict=True):
            layers += [
                norm_layer(norm, inputs),
                nn.ReLU(True),
                ConvTranspose(inputs, outputs, 4, 2, 1),
            ]
        super().__init__([*layers, nn.Sigmoid()], latent_size, classes, size)


class Critic(LabelledSequential):
    def __init__(
        self, channels: int, size: int, classes: int, norm: str, filters: int, units: int
    ) -> None:
        check_width("filters", filters, GROUPS)
        check_width("units", units)
        widths = _widths(size, filters)
        layers: list[nn.Module] = []
        for inputs, outputs in zip([channels, *widths], widths, strict=False):
            halve = nn.Conv2d(inputs, outputs, 4, 2, 1)
            layers += [
                halve,
                norm_layer(norm if layers else "none", outputs),
                nn.LeakyReLU(0.2, True),
            ]
        features = widths[-1] * (size >> len(widths)) ** 2
        layers += [FlattenPixels(), nn.Linear(features, units), nn.LeakyReLU(0.2, True)]
        super().__init__(*layers, score_layer(units, classes))
