"""A first layer for generators of data that comes in clusters."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SHARPNESS = 8.0


class Modes(nn.Module):
    """Adds to a latent which of some learned directions it points in, as a nearly one-hot code.

    Digits are islands. A generator that is smooth in its latent has to draw the water between
    them, and the steep code lets it cross quickly. `loudness` is the code's length against the
    latent's: a loud one makes surer digits, and fixes early how frequent each is.
    """

    def __init__(self, latent_size: int, count: int, loudness: float) -> None:
        super().__init__()
        self.directions = nn.Parameter(torch.randn(count, latent_size))
        self.gain = loudness * math.sqrt(latent_size)

    def forward(self, z: Tensor) -> Tensor:
        closeness = F.linear(z, F.normalize(self.directions))
        return torch.cat([z, self.gain * (SHARPNESS * closeness).softmax(1)], 1)
