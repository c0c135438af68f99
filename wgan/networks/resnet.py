"""The residual CIFAR-10 networks of Gulrajani et al. (2017), fitted to any image size."""

import math

from torch import Tensor, nn

from wgan.config.schema import sides
from wgan.networks.convnets import SequentialCritic, SequentialGenerator, check, check_groups
from wgan.networks.layers import (
    PooledConv,
    Residual,
    Size,
    UnflattenPixels,
    UpsampledConv,
    norm_layer,
)
from wgan.networks.presets import CRITIC_NORMS


def _conv(inputs: int, outputs: int, kind: type[nn.Conv2d] = nn.Conv2d) -> nn.Conv2d:
    """Return a 3×3 convolution with the paper's He initialisation."""
    layer = kind(inputs, outputs, 3, padding=1)
    nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
    return layer


def _doublings(size: Size) -> int:
    return round(math.log2(min(sides(size)) / 4))


def _halve() -> nn.Module:
    return nn.AvgPool2d(2, ceil_mode=True)


def _activated(width: int, norm: str, kind: type[nn.Conv2d] = nn.Conv2d) -> list[nn.Module]:
    return [norm_layer(norm, width), nn.ReLU(), _conv(width, width, kind)]


def _up_block(width: int, norm: str) -> Residual:
    layers = [*_activated(width, norm, UpsampledConv), *_activated(width, norm)]
    layers.insert(2, nn.Identity())  # checkpoints name the layers by these positions
    # The 1×1 convolution commutes with resampling, so it runs on the smaller map.
    skip = nn.Sequential(nn.Conv2d(width, width, 1), nn.Upsample(scale_factor=2))
    return Residual(*layers, skip=skip)


def _down_block(width: int, norm: str) -> Residual:
    layers = [*_activated(width, norm), *_activated(width, norm, PooledConv)]
    return Residual(*layers, skip=nn.Sequential(_halve(), nn.Conv2d(width, width, 1)))


class _MeanOverPixels(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


def ResNetGenerator(
    channels: int, size: Size, latent_size: int, classes: int,
    norm: str = "batch", filters: int = 128,
) -> SequentialGenerator:  # fmt: skip
    check(norm, filters=filters)
    check_groups(filters)
    start = [math.ceil(side / 2 ** _doublings(size)) for side in sides(size)]
    layers = [
        nn.Linear(latent_size * (2 if classes else 1), filters * math.prod(start)),
        UnflattenPixels(*start),
        *(_up_block(filters, norm) for _ in range(_doublings(size))),
        *(norm_layer(norm, filters), nn.ReLU(), nn.Conv2d(filters, channels, 3, padding=1)),
        nn.Tanh(),
    ]
    return SequentialGenerator(layers, latent_size, classes, size)


def ResNetCritic(
    channels: int, size: Size, classes: int, norm: str = "none", filters: int = 128
) -> SequentialCritic:
    check(norm, CRITIC_NORMS, filters=filters)
    check_groups(filters)
    first = _conv(channels, filters), nn.ReLU(), _conv(filters, filters, PooledConv)
    layers = [
        Residual(*first, skip=nn.Sequential(_halve(), nn.Conv2d(channels, filters, 1))),
        *(_down_block(filters, norm) for _ in range(_doublings(size) - 2)),
        *(Residual(*_activated(filters, norm), *_activated(filters, norm)) for _ in range(2)),
        nn.ReLU(),
        _MeanOverPixels(),
    ]
    return SequentialCritic(layers, filters, classes, norm)
