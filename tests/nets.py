"""Networks as users write them, good and bad."""

import os
from pathlib import Path

import torch
from torch import nn


class Generator(nn.Module):
    def __init__(self, latent_size, size, channels):
        super().__init__()
        self.shape = (channels, size, size)
        self.pixels = nn.Linear(latent_size, channels * size * size)

    def forward(self, z):
        return self.pixels(z).sigmoid().view(-1, *self.shape)


class TanhGenerator(Generator):
    def forward(self, z):
        return 2 * super().forward(z) - 1


class Flat(Generator):
    def forward(self, z):
        return super().forward(z).flatten(1)


class Noisy(Generator):
    def forward(self, z):
        return super().forward(z + 0.1 * torch.randn_like(z))


class Talkative(Generator):
    def forward(self, z):
        print("latents", z.shape, flush=True)
        return super().forward(z)


class Critic(nn.Module):
    """Smooth, with a convolution without a bias, a `view`, a spare layer, and N scores."""

    def __init__(self, size, channels, width=4):
        super().__init__()
        self.conv = nn.Conv2d(channels, width, 4, 4, bias=False)
        self.spare = nn.Linear(2, 2)
        self.score = nn.Linear(width * (size // 4) ** 2, 1)

    def features(self, x):
        return self.conv(x).tanh().view(x.shape[0], -1)

    def forward(self, x):
        return self.score(self.features(x))[:, 0]


class TwoScores(Critic):
    def forward(self, x):
        return super().forward(x)[:, None].expand(-1, 2)


class Mixing(Critic):
    def features(self, x):
        features = super().features(x)
        return features / features.square().mean(0).add(0.1).sqrt()


class Dropping(Critic):
    def features(self, x):
        return nn.functional.dropout(super().features(x), 0.3, self.training)


class Remembering(Critic):
    def __init__(self, size, channels):
        super().__init__(size, channels)
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        self.seen += x.detach().mean()
        return super().forward(x)


class CallingBackward(Critic):
    def forward(self, x):
        with torch.enable_grad():
            super().forward(x.detach()).mean().backward()
        return super().forward(x)


class Failing(Critic):
    """Raises on rank 1, in training."""

    calls = 0

    def forward(self, x):
        Failing.calls += 1
        if os.environ.get("RANK") == "1" and Failing.calls > 12:
            raise ValueError("the fault of rank one")
        return super().forward(x)


class Greedy(Critic):
    """Asks for more memory than any machine has, on batches larger than the trial's."""

    def forward(self, x):
        if len(x) > 5:
            torch.empty(2**60, dtype=torch.uint8)
        return super().forward(x)


class Tattling(Generator):
    def __init__(self, latent_size, size, channels):
        super().__init__(latent_size, size, channels)
        Path("was_run").touch()


class Attending(nn.Module):
    """Changes its input in place, has a mask of infinities, and works in float32 only."""

    def __init__(self):
        super().__init__()
        self.rows = nn.TransformerEncoderLayer(28, 2, 8, dropout=0, batch_first=True)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(28))
        self.score = nn.Linear(28, 1)

    def forward(self, x):
        x -= 0.5
        return self.score(self.rows(x[:, 0].float(), self.mask)).mean(1)


class Functional(Critic):
    def features(self, x):
        return nn.functional.conv2d(x, self.conv.weight * 2, stride=4).flatten(1)


class OnceOnly(Critic):
    def features(self, x):
        return nn.functional.hardsigmoid(super().features(x))
