"""The networks of `model=sharp`, the default, and of `model=wide`."""

from torch import nn

from wgan.networks.deep import DeepGenerator
from wgan.networks.layers import (
    GROUPS,
    FlattenPixels,
    check_width,
    norm_layer,
    score_layer,
)
from wgan.networks.modes import SteepModes
from wgan.networks.projection import LabelledSequential


class WideGenerator(DeepGenerator):
    """At the rate that suits its dense layers, its thin convolutions would hold it back."""

    LOUDNESS = 0.3
    PACE = 24.0


class SharpGenerator(WideGenerator):
    """Draws fewer shapes that are between two digits, and so turns more abruptly on a walk."""

    MODES = SteepModes


class WideCritic(LabelledSequential):
    """Its first patches are wide enough to hold a bend or the end of a stroke."""

    def __init__(
        self, channels: int, size: int, classes: int, norm: str, filters: int, units: int
    ) -> None:
        check_width("filters", filters, GROUPS)
        check_width("units", units)
        padding = 3 if size % 4 == 3 else 2  # or no patch would reach the last row
        layers: list[nn.Module] = [nn.Conv2d(channels, filters, 8, 4, padding), nn.ReLU(True)]
        side = (size + 1) // 4
        while side > 8:
            layers += _doubling(filters, norm, kernel=4, stride=2, padding=1)
            filters, side = 2 * filters, side // 2
        layers += [*_doubling(filters, norm, kernel=3, stride=1, padding=0), FlattenPixels()]
        for inputs in 2 * filters * (side - 2) ** 2, units:
            layers += [nn.Linear(inputs, units), nn.ReLU(True)]
        super().__init__(*layers, score_layer(units, classes))


def _doubling(filters: int, norm: str, kernel: int, stride: int, padding: int) -> list[nn.Module]:
    convolution = nn.Conv2d(filters, 2 * filters, kernel, stride, padding)
    return [convolution, norm_layer(norm, 2 * filters), nn.ReLU(True)]
