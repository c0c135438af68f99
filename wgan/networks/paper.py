"""The MNIST networks of Gulrajani et al. (2017), fitted to any image size."""

import math

from torch import nn

from wgan.networks.convolution import ConvTranspose
from wgan.networks.layers import (
    FlattenPixels,
    LayeredGenerator,
    UnflattenPixels,
    norm_layer,
    score_layer,
)
from wgan.networks.projection import LabelledSequential


class PaperGenerator(LayeredGenerator):
    def __init__(self, channels: int, size: int, latent_size: int, classes: int, norm: str) -> None:
        side = math.ceil(size / 8)
        # For MNIST, 4×4 doubles to 8×8 and is cropped to 7×7: the last row is just not computed.
        uncropped = int(math.ceil(size / 4) == 2 * side)
        layers = [
            nn.Linear(latent_size * (2 if classes else 1), 256 * side * side),
            UnflattenPixels(side),
            *(norm_layer(norm, 256), nn.ReLU(True), ConvTranspose(256, 128, 5, 2, 2, uncropped)),
            *(norm_layer(norm, 128), nn.ReLU(True), ConvTranspose(128, 64, 5, 2, 2, 1)),
            *(norm_layer(norm, 64), nn.ReLU(True), ConvTranspose(64, channels, 5, 2, 2, 1)),
            nn.Sigmoid(),
        ]
        super().__init__(layers, latent_size, classes, size)


class PaperCritic(LabelledSequential):
    def __init__(self, channels: int, size: int, classes: int, norm: str) -> None:
        super().__init__(
            *(nn.Conv2d(channels, 64, 5, 2, 2), nn.LeakyReLU(0.2, True)),
            *(nn.Conv2d(64, 128, 5, 2, 2), norm_layer(norm, 128), nn.LeakyReLU(0.2, True)),
            *(nn.Conv2d(128, 256, 5, 2, 2), norm_layer(norm, 256), nn.LeakyReLU(0.2, True)),
            FlattenPixels(),
            score_layer(256 * math.ceil(size / 8) ** 2, classes),
        )
