"""The configurable convolutional generator and critic. `presets` supplies their arguments."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from wgan import UserError
from wgan.config.schema import sides
from wgan.networks.layers import (
    GROUPS,
    FlattenPixels,
    Modes,
    Projection,
    Residual,
    ScaledTranspose,
    Size,
    SmoothTranspose,
    UnflattenPixels,
    norm_layer,
    rectifier,
)

NORMS = ("none", "group", "batch")
LIMITS = {"filters": (1, 1024), "units": (1, 16_384), "modes": (0, 16_384)}


def check(norm: str, norms: Sequence[str] = NORMS, **widths: object) -> None:
    """Validate the keywords that come from a config."""
    if norm not in norms:
        raise UserError(f"norm must be {' or '.join(norms)}, not {norm!r}.")
    for name, value in widths.items():
        least, most = LIMITS[name]
        if type(value) is not int or not least <= value <= most:
            raise UserError(
                f"{name} must be a whole number from {least} to {most:,}, not {value!r}."
            )


def check_groups(filters: int) -> None:
    if filters % GROUPS:
        raise UserError(f"filters must be a multiple of {GROUPS}, not {filters}.")


class SequentialGenerator(nn.Module):
    """Layers from a latent to an image. With classes, a learned code for each joins the latent."""

    def __init__(self, layers: list[nn.Module], latent_size: int, classes: int, size: Size) -> None:
        super().__init__()
        self.codes = nn.Embedding(classes, latent_size) if classes else None
        self.layers, self.size = nn.Sequential(*layers), sides(size)

    def forward(self, z: Tensor, labels: Tensor | None = None) -> Tensor:
        if self.codes is not None:
            z = torch.cat([z, self.codes(labels)], 1)
        images, (height, width) = self.layers(z), self.size
        # Repeated doubling overshoots a size that is not a multiple, so crop.
        return images if images.shape[2:] == self.size else images[..., :height, :width]


class ConvGenerator(SequentialGenerator):
    """Maps latents N×latent_size to images N×C×H×W: dense layers, then doublings of the side.

    `widths` has the channels before each doubling, and `units` the widths of the hidden dense
    layers. `first` is a layer on the latent, such as `Modes`, and `output` is the last activation.
    With `norm_maps`, the feature maps are normalised as well as the dense layers. `residuals` is
    how many of the smallest maps get a residual convolution. With `smooth`, `SmoothTranspose` does
    the doubling, and `kernel` and `lr_multiplier` do not apply.
    """

    def __init__(
        self,
        channels: int,
        size: Size,
        latent_size: int,
        classes: int,
        norm: str,
        *,
        widths: Sequence[int],
        output: nn.Module,
        units: Sequence[int] = (),
        first: nn.Module | None = None,
        norm_maps: bool = True,
        residuals: int = 0,
        kernel: int = 4,
        slope: float = 0.0,
        lr_multiplier: float = 1.0,
        smooth: bool = False,
    ) -> None:
        def map_size(doublings_left: int) -> list[int]:
            return [math.ceil(side / 2**doublings_left) for side in sides(size)]

        layers = [] if first is None else [first]
        features = latent_size * (2 if classes else 1)
        features += len(first.directions) if isinstance(first, Modes) else 0
        for width in units:
            layers += [nn.Linear(features, width), norm_layer(norm, width, flat=True)]
            layers += [rectifier(slope)]
            features = width
        start = map_size(len(widths))
        layers += [nn.Linear(features, widths[0] * math.prod(start))]
        # Rectify before unflattening if possible: in place on a view, it costs three copies.
        layers += [*([] if norm_maps else [rectifier(slope)]), UnflattenPixels(*start)]

        for i, (inputs, outputs) in enumerate(zip(widths, [*widths[1:], channels], strict=True)):
            if i < residuals:
                convolution = nn.Conv2d(inputs, inputs, 3, padding=1)
                layers += [Residual(norm_layer(norm, inputs), rectifier(slope, False), convolution)]
            if norm_maps:
                layers += [norm_layer(norm, inputs), rectifier(slope)]
            elif i:
                layers += [rectifier(slope)]
            # An odd kernel can omit the last row, which lets the paper's 4×4 double to MNIST's 7×7.
            extra = [kernel % 2 and (i > 0 or n % 2 == 0) for n in map_size(len(widths) - 1)]
            geometry = kernel, 2, (kernel - 1) // 2, tuple(map(int, extra))
            if smooth:
                layers += [SmoothTranspose(inputs, outputs)]
            else:
                layers += [ScaledTranspose(inputs, outputs, *geometry, lr_multiplier=lr_multiplier)]
        super().__init__([*layers, output], latent_size, classes, size)


class SequentialCritic(nn.Sequential):
    """Layers from an image to `features`, and then a score N×1. Labels enter by a `Projection`."""

    def __init__(self, layers: list[nn.Module], features: int, classes: int, norm: str) -> None:
        super().__init__(
            *layers, Projection(features, classes) if classes else nn.Linear(features, 1)
        )
        if norm == "spectral":
            for layer in list(self.modules()):
                if isinstance(layer, nn.Conv2d | nn.Linear):
                    spectral_norm(layer)

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        for layer in self:
            x = layer(x, labels) if isinstance(layer, Projection) else layer(x)
        return x


class Conv(NamedTuple):
    width: int
    kernel: int = 4
    stride: int = 2
    padding: Size = 1


class ConvCritic(SequentialCritic):
    """Maps images N×C×H×W to scores: convolutions, then hidden dense layers of widths `units`."""

    def __init__(
        self,
        channels: int,
        size: Size,
        classes: int,
        norm: str,
        *,
        convolutions: Sequence[Conv],
        units: Sequence[int] = (),
        slope: float = 0.0,
        first_norm: bool = True,
    ) -> None:
        """`first_norm` adds an identity layer after the first convolution, as checkpoints have."""
        layers: list[nn.Module] = []
        shape = list(sides(size))
        for i, (width, kernel, stride, padding) in enumerate(convolutions):
            layers += [nn.Conv2d(channels, width, kernel, stride, padding)]
            if i or first_norm:
                layers += [norm_layer(norm if i else "none", width)]
            layers += [rectifier(slope)]
            channels = width
            pairs = zip(shape, sides(padding), strict=True)
            shape = [(side + 2 * pad - kernel) // stride + 1 for side, pad in pairs]
        layers += [FlattenPixels()]
        features = channels * math.prod(shape)
        for width in units:
            layers += [nn.Linear(features, width), rectifier(slope)]
            features = width
        super().__init__(layers, features, classes, norm)
