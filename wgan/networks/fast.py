"""`model=fast`: smaller than the default networks, with norms in the generator's convolutions."""

import math
from functools import partial

from torch import nn

from wgan.networks.convolution import ConvTranspose
from wgan.networks.layers import (
    GROUPS,
    LayeredGenerator,
    UnflattenPixels,
    check_width,
    halving_layers,
    norm_layer,
    score_layer,
    widths_for,
)
from wgan.networks.modes import Modes
from wgan.networks.projection import LabelledSequential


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
        widths = widths_for(size, filters)[::-1]
        side = math.ceil(size / 2 ** len(widths))
        layers = [
            # A label names its island already.
            nn.Identity() if classes else Modes(latent_size, modes, loudness=1.5),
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
        check_width("units", units)
        activation = partial(nn.LeakyReLU, 0.2, True)
        layers, features = halving_layers(channels, size, filters, norm, activation)
        layers += [nn.Linear(features, units), activation()]
        super().__init__(*layers, score_layer(units, classes))
