"""Small parts that the shipped networks share."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from wgan.errors import UserError
from wgan.networks.projection import Projection

GROUPS = 4


def norm_layer(norm: str, features: int, *, flat: bool = False) -> nn.Module:
    """`flat`: for N×features instead of N×features×H×W."""
    if norm == "none":
        return nn.Identity()
    if norm == "group":
        return nn.LayerNorm(features) if flat else nn.GroupNorm(GROUPS, features)
    if norm == "batch":
        return nn.BatchNorm1d(features) if flat else nn.BatchNorm2d(features)
    raise UserError(f"norm must be none or group or batch, not {norm!r}.")


def check_width(name: str, value: object, multiple: int = 1) -> None:
    if type(value) is not int or value < 1 or value % multiple:
        allowed = f"a positive multiple of {multiple}" if multiple > 1 else "a whole number above 0"
        raise UserError(f"{name} must be {allowed}, not {value!r}.")


def widths_for(size: int, filters: int) -> list[int]:
    """Channels after each halving of the side, until it is 8 or less."""
    halvings = max(2, math.ceil(math.log2(size / 8)))
    return [filters * 2**i for i in range(halvings)]


def halving_layers(
    channels: int, size: int, filters: int, norm: str, activation: Callable[[], nn.Module]
) -> tuple[list[nn.Module], int]:
    """A critic's convolutions, from an image to flat features, and the number of those."""
    check_width("filters", filters, GROUPS)
    widths = widths_for(size, filters)
    layers: list[nn.Module] = []
    for inputs, outputs in zip([channels, *widths], widths, strict=False):
        halve = nn.Conv2d(inputs, outputs, 4, 2, 1)
        layers += [halve, norm_layer(norm if layers else "none", outputs), activation()]
    return [*layers, FlattenPixels()], widths[-1] * (size >> len(widths)) ** 2


class FlattenPixels(nn.Module):
    """N×C×H×W to N×(H·W·C), which for channels-last activations copies nothing."""

    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(1, 3).flatten(1)


class UnflattenPixels(nn.Module):
    """The inverse of `FlattenPixels`."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.side, self.side, -1)).movedim(3, 1)


def score_layer(features: int, classes: int) -> nn.Module:
    return Projection(features, classes) if classes else nn.Linear(features, 1)


class LayeredGenerator(nn.Module):
    """Layers from a latent to an image. With classes, a learned code for each joins the latent."""

    def __init__(self, layers: list[nn.Module], latent_size: int, classes: int, size: int) -> None:
        super().__init__()
        self.codes = nn.Embedding(classes, latent_size) if classes else None
        self.layers, self.size = nn.Sequential(*layers), size

    def forward(self, z: Tensor, labels: Tensor | None = None) -> Tensor:
        if self.codes is not None:
            z = torch.cat([z, self.codes(labels)], 1)
        images = self.layers(z)
        # Doubling overshoots a size that it does not divide.
        return images if images.shape[-1] == self.size else images[..., : self.size, : self.size]
