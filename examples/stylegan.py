"""A small StyleGAN-like pair: noise inputs, a running mean, and minibatch deviation.

python train.py model.generator._target_=examples.stylegan.Generator \\
    model.critic._target_=examples.stylegan.Critic train.batch_size=64 train.lr=2e-3

The last two depend on how a batch is split. The trainer finds that out, and cuts it into slices.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Styled(nn.Module):
    """Doubles the side. The style scales and shifts each channel."""

    def __init__(self, inputs: int, outputs: int, style_size: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.noise_strength = nn.Parameter(torch.zeros(outputs, 1, 1))
        self.style = nn.Linear(style_size, 2 * outputs)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        x = self.convolution(F.interpolate(x, scale_factor=2))
        x = F.leaky_relu(x + self.noise_strength * torch.randn_like(x[:, :1]), 0.2)
        scale, shift = self.style(style)[:, :, None, None].chunk(2, 1)
        return F.instance_norm(x) * (1 + scale) + shift


class Generator(nn.Module):
    mean_style: Tensor

    def __init__(self, latent_size: int, channels: int, size: int, width: int = 32) -> None:
        super().__init__()
        self.mapping = nn.Sequential(
            nn.Linear(latent_size, 64), nn.LeakyReLU(0.2), nn.Linear(64, 64)
        )
        self.register_buffer("mean_style", torch.zeros(64))  # for truncation
        self.start = nn.Parameter(torch.randn(1, width, size // 4, size // 4))
        self.blocks = nn.ModuleList([Styled(width, width, 64), Styled(width, width // 2, 64)])
        self.pixels = nn.Conv2d(width // 2, channels, 1)

    def forward(self, z: Tensor) -> Tensor:
        style = self.mapping(z)
        if self.training:
            self.mean_style.lerp_(style.detach().mean(0).to(self.mean_style), 0.005)
        x = self.start.expand(z.shape[0], -1, -1, -1)
        for block in self.blocks:
            x = block(x, style)
        return self.pixels(x).tanh()


class Critic(nn.Module):
    def __init__(self, channels: int, size: int, width: int = 32) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, width, 4, 2, 1)
        self.second = nn.Conv2d(width, width, 4, 2, 1)
        self.hidden = nn.Linear(width * (size // 4) ** 2 + 1, 128)
        self.score = nn.Linear(128, 1)

    def forward(self, x: Tensor) -> Tensor:
        features = F.leaky_relu(self.second(F.leaky_relu(self.first(x), 0.2)), 0.2).flatten(1)
        # How much the samples of a group differ: a generator that repeats itself stands out.
        group = 4 if x.shape[0] % 4 == 0 else x.shape[0]
        variance = features.unflatten(0, (group, -1)).var(0, correction=0)
        deviation = (variance + 1e-8).sqrt().mean(1, keepdim=True).repeat(group, 1)
        return self.score(F.leaky_relu(self.hidden(torch.cat([features, deviation], 1)), 0.2))
