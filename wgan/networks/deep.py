"""`model=deep`: networks whose depth is in cheap dense layers."""

import math
from functools import partial
from itertools import pairwise

from torch import Tensor, nn

from wgan.networks.convolution import ConvTranspose
from wgan.networks.layers import (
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

OVERSHOOT = 0.1


class SaturatingSigmoid(nn.Module):
    """Reaches 0 and 1, as real pixels do. A faint haze would let the critic tell fakes by it."""

    def forward(self, x: Tensor) -> Tensor:
        return (x.sigmoid() * (1 + 2 * OVERSHOOT) - OVERSHOOT).clamp(0, 1)


class DeepGenerator(LayeredGenerator):
    MODES = Modes
    LOUDNESS = 0.5  # of the modes
    PACE = 1.0  # of the convolutions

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
        check_width("filters", filters)
        check_width("units", units)
        check_width("modes", modes)
        widths = widths_for(size, filters)[::-1]
        side = math.ceil(size / 2 ** len(widths))
        # A label names its island already.
        layers: list[nn.Module] = [] if classes else [self.MODES(latent_size, modes, self.LOUDNESS)]
        for inputs in latent_size + (latent_size if classes else modes), units:
            layers += [nn.Linear(inputs, units), norm_layer(norm, units, flat=True), nn.ReLU(True)]
        # Rectified while flat: in place on a view, its backward would make three copies.
        layers += [nn.Linear(units, widths[0] * side * side), nn.ReLU(True), UnflattenPixels(side)]
        for inputs, outputs in pairwise(widths):
            layers += [ConvTranspose(inputs, outputs, 4, 2, 1).at_pace(self.PACE), nn.ReLU(True)]
        last = ConvTranspose(widths[-1], channels, 4, 2, 1).at_pace(self.PACE)
        super().__init__([*layers, last, SaturatingSigmoid()], latent_size, classes, size)


class DeepCritic(LabelledSequential):
    def __init__(
        self, channels: int, size: int, classes: int, norm: str, filters: int, units: int
    ) -> None:
        check_width("units", units)
        layers, features = halving_layers(channels, size, filters, norm, partial(nn.ReLU, True))
        for inputs in features, units, units:
            layers += [nn.Linear(inputs, units), nn.ReLU(True)]
        super().__init__(*layers, score_layer(units, classes))
