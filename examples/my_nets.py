"""Your own networks. From the root of the clone:

python train.py model.generator._target_=examples.my_nets.Generator \\
    model.critic._target_=examples.my_nets.Critic train.lr=1e-3
"""

from torch import Tensor, nn


class Generator(nn.Module):
    """Latents N×latent_size to images N×channels×size×size. It ends in tanh, so in [-1, 1]."""

    def __init__(self, latent_size: int, channels: int, size: int, width: int = 256) -> None:
        super().__init__()
        self.shape = (channels, size, size)
        self.hidden = nn.Sequential(nn.Linear(latent_size, width), nn.LayerNorm(width), nn.ReLU())
        self.pixels = nn.Linear(width, channels * size * size)

    def forward(self, z: Tensor) -> Tensor:
        return self.pixels(self.hidden(z)).tanh().unflatten(1, self.shape)


class Critic(nn.Sequential):
    """Images to scores N×1."""

    def __init__(self, channels: int, size: int, width: int = 32) -> None:
        super().__init__(
            nn.Conv2d(channels, width, 4, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(width, width, 4, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            nn.Flatten(),
            nn.Linear(width * (size // 4) ** 2, 1),
        )
