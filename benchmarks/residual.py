"""A critic as a user would write it, with its own `forward`, skips and norms."""

from torch import Tensor, nn
from torch.nn import functional as F


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.norm = nn.GroupNorm(8, outputs)
        self.second = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.skip = nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        changed = self.second(F.leaky_relu(self.norm(self.first(x)), 0.2))
        return F.leaky_relu(F.avg_pool2d(changed + self.skip(x), 2), 0.2)


class Critic(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(Block(channels, 64), Block(64, 128), Block(128, 128))
        self.score = nn.Linear(128 * 4 * 4, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.score(self.blocks(x).view(x.shape[0], -1))
