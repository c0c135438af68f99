"""A first layer for generators of data that comes in clusters."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SHARPNESS = 8.0
STEEP, GENTLE = 48.0, 3.0  # the sharpness of `SteepModes`' code, and of its gradient
OFFSET_PACE = 2.0
NEGLIGIBLE = 1e-20  # further down come subnormal numbers, which some CPUs multiply very slowly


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
        return torch.cat([z, self.gain * self.code(closeness)], 1)

    def code(self, closeness: Tensor) -> Tensor:
        return (SHARPNESS * closeness).softmax(1)


class SteepModes(Modes):
    """Leaves fewer latents between two modes, and learns an offset for each that sets its share.

    The true gradient of so steep a code comes from the few latents on a border. Training passes
    back that of a gentle code instead, to which the whole batch contributes.
    """

    def __init__(self, latent_size: int, count: int, loudness: float) -> None:
        super().__init__(latent_size, count, loudness)
        self.offsets = nn.Parameter(torch.zeros(count))

    def code(self, closeness: Tensor) -> Tensor:
        closeness = closeness + OFFSET_PACE * self.offsets
        steep = F.threshold((STEEP * closeness).softmax(1), NEGLIGIBLE, 0)
        if not self.training:
            return steep
        gentle = (GENTLE * closeness).softmax(1)
        return steep.detach() + (gentle - gentle.detach())
