"""The residual CIFAR-10 networks of Gulrajani et al. (2017), fitted to any image size."""

import math

from torch import Tensor, nn

from wgan.networks.convnets import SequentialCritic, SequentialGenerator, check, check_groups
from wgan.networks.layers import Residual, Size, UnflattenPixels, norm_layer, sides
from wgan.networks.presets import CRITIC_NORMS


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    """Return a 3×3 convolution with the paper's He initialisation."""
    layer = nn.Conv2d(inputs, outputs, 3, padding=1)
    nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
    return layer


def _doublings(size: Size) -> int:
    return round(math.log2(min(sides(size)) / 4))


def _block(width: int, norm: str, resample: nn.Module | None = None) -> Residual:
    """Return two pre-activation convolutions. Upsampling comes before them, and pooling after."""
    first, second = ([norm_layer(norm, width), nn.ReLU(), _conv(width, width)] for _ in range(2))
    if resample is None:
        return Residual(*first, *second)
    mix = nn.Conv2d(width, width, 1)  # it commutes with resampling, so it runs on the smaller map
    if isinstance(resample, nn.Upsample):
        first.insert(2, resample)
        return Residual(*first, *second, skip=nn.Sequential(mix, resample))
    return Residual(*first, *second, resample, skip=nn.Sequential(resample, mix))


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
        *(_block(filters, norm, nn.Upsample(scale_factor=2)) for _ in range(_doublings(size))),
        *(norm_layer(norm, filters), nn.ReLU(), nn.Conv2d(filters, channels, 3, padding=1)),
        nn.Tanh(),
    ]
    return SequentialGenerator(layers, latent_size, classes, size)


def ResNetCritic(
    channels: int, size: Size, classes: int, norm: str = "none", filters: int = 128
) -> SequentialCritic:
    check(norm, CRITIC_NORMS, filters=filters)
    check_groups(filters)
    halve = nn.AvgPool2d(2, ceil_mode=True)
    first = _conv(channels, filters), nn.ReLU(), _conv(filters, filters), halve
    layers = [
        Residual(*first, skip=nn.Sequential(halve, nn.Conv2d(channels, filters, 1))),
        *(_block(filters, norm, halve) for _ in range(_doublings(size) - 2)),
        *(_block(filters, norm) for _ in range(2)),
        nn.ReLU(),
        _MeanOverPixels(),
    ]
    return SequentialCritic(layers, filters, classes, norm)
