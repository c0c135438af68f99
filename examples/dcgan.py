"""A DCGAN pair with dropout and spectral norm, in the shapes of PyTorch's tutorial.

python train.py model.generator._target_=examples.dcgan.Generator \\
    model.critic._target_=examples.dcgan.Critic train.batch_size=64 train.lr=2e-3
"""

from torch import nn
from torch.nn.utils.parametrizations import spectral_norm


class Generator(nn.Sequential):
    """Latents N×latent_size×1×1 to images in [-1, 1]."""

    def __init__(self, latent_size: int, channels: int, size: int, width: int = 32) -> None:
        super().__init__(
            nn.ConvTranspose2d(latent_size, 2 * width, size // 4),
            nn.GroupNorm(4, 2 * width),
            nn.ReLU(),
            nn.ConvTranspose2d(2 * width, width, 4, 2, 1),
            nn.GroupNorm(4, width),
            nn.ReLU(),
            nn.ConvTranspose2d(width, channels, 4, 2, 1),
            nn.Tanh(),
        )


class Critic(nn.Sequential):
    """Images to scores N×1×1×1."""

    def __init__(self, channels: int, size: int, width: int = 32) -> None:
        super().__init__(
            spectral_norm(nn.Conv2d(channels, width, 4, 2, 1)),
            nn.LeakyReLU(0.2),
            nn.Dropout(0.1),
            spectral_norm(nn.Conv2d(width, 2 * width, 4, 2, 1)),
            nn.LeakyReLU(0.2),
            nn.Dropout(0.1),
            spectral_norm(nn.Conv2d(2 * width, 1, size // 4)),
        )
