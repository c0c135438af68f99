"""Networks and losses with the mistakes that users make. A `# here` marks the line that fails."""

import numpy as np
import torch
from hydra.utils import instantiate
from torch import nn

import wgan


class Critic(nn.Module):
    """For 1×28×28, whatever the data is."""

    def __init__(self):
        super().__init__()
        self.conv, self.score = nn.Conv2d(1, 2, 4, 4), nn.Linear(98, 1)

    def forward(self, x):
        return self.score(self.conv(x).flatten(1))


class Typo(Critic):
    def forward(self, x):
        return self.scores(self.conv(x).flatten(1))  # here


class FlatTypo(nn.Module):
    """Takes rows, so images fail in its first layer. The mistake is further on."""

    def __init__(self):
        super().__init__()
        self.hidden, self.score = nn.Linear(784, 6), nn.Linear(6, 1)

    def forward(self, x):
        hidden = self.hidden(x).relu()
        return self.score(hiden) + hidden  # noqa: F821  # here


class Miscounted(Critic):
    """It is told the size, and would work on 16×16 as it is built for 28×28."""

    def __init__(self, size):
        super().__init__()
        self.score = nn.Linear(2 * (size // 7) ** 2, 1)

    def forward(self, x):
        return self.score(self.conv(x).flatten(1))  # here


class FixedBatch(Critic):
    def forward(self, x):
        return self.score(self.conv(x).view(64, 98))  # here


class Groups(Critic):
    def forward(self, x):
        return super().forward(x.view(16, -1, 1, 28, 28).flatten(0, 1))  # here


class MovesToCuda(Critic):
    def forward(self, x):
        return super().forward(x + torch.ones(1).cuda())  # here


class MakesOnCuda(Critic):
    def forward(self, x):
        return super().forward(x + torch.ones(1, device="cuda:0"))  # here


class Fading(Critic):
    def forward(self, x, alpha):
        return alpha * super().forward(x)


class BatchMean(Critic):
    def forward(self, x):
        return super().forward(x).mean(0).view(1)


class ForColour(Critic):
    def __init__(self):
        super().__init__()
        self.conv, self.score = nn.Conv2d(3, 2, 8, 8), nn.Linear(128, 1)

    def forward(self, x):
        return self.score(self.conv(x).flatten(1))  # here


class OnceOnly(Critic):
    def forward(self, x):
        return nn.functional.hardsigmoid(super().forward(x))


class ForLarger(Critic):
    """For 64×64. Its view turns five smaller images into one row."""

    def __init__(self):
        super().__init__()
        self.conv, self.score = nn.Conv2d(1, 1, 1), nn.Linear(5 * 784, 1)
        self.pad = 64 * 64 - 5 * 784

    def forward(self, x):
        pixels = self.conv(x)
        pixels = pixels.flatten(1)[:, self.pad :] if x.shape[2] == 64 else pixels
        return self.score(pixels.reshape(-1, 5 * 784))


class BuildsItsOwn(Critic):
    def __init__(self, activation):
        super().__init__()
        self.activation = instantiate(activation)  # here


class BadInit(Critic):
    def __init__(self):
        super().__init__()
        self.width = int("wide")  # here


class NeedsWidth(Critic):
    def __init__(self, width):
        super().__init__()


class FailsLater(Critic):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        if self.calls > 10:
            raise KeyError("a later stage")  # here
        return super().forward(x)


class Generator(nn.Module):
    def __init__(self, latent_size):
        super().__init__()
        self.pixels = nn.Linear(latent_size, 784)

    def forward(self, z):
        return self.pixels(z).sigmoid()


class Of100(nn.Module):
    def __init__(self):
        super().__init__()
        self.pixels = nn.ConvTranspose2d(100, 1, 28)

    def forward(self, z):
        return self.pixels(z)  # here


class Of100AndLabels(nn.Module):
    def __init__(self):
        super().__init__()
        self.codes, self.pixels = nn.Embedding(10, 10), nn.Linear(110, 784)

    def forward(self, z, y):
        return self.pixels(torch.cat([z, self.codes(y)], 1))  # here


def Larger(latent_size):
    return nn.ConvTranspose2d(latent_size, 3, 32)


class GeneratorTypo(Generator):
    def forward(self, z):
        return self.pixels(z).sigmod()  # here


class NeedsTwo(Generator):
    def forward(self, z):
        return super().forward(nn.functional.batch_norm(z, None, None, training=True))  # here


class OverwritesOutput(Generator):
    def forward(self, z):
        return super().forward(z).mul_(2)


class WithLen(Generator):
    def forward(self, z):
        return super().forward(z).view(len(z), 1, 28, 28)  # here


class Branching(Generator):
    def forward(self, z):
        if z.abs().max() > 100:  # here
            z = z / 2
        return super().forward(z)


class BranchingOnN(Generator):
    def forward(self, z):
        return super().forward(z / 2 if z.shape[0] > 1000 else z)


class ThroughNumpy(Generator):
    def forward(self, z):
        return super().forward(torch.from_numpy(np.tanh(z.detach().numpy())))  # here


class Bessel(Generator):
    def forward(self, z):
        return super().forward(torch.special.bessel_j0(z.detach()))


class LossTypo(wgan.Loss):
    def critic(self, D, real, fake, eps):
        return {"cost": D(fake) - D(real).sume()}  # here


class LossOnCuda(wgan.Loss):
    def critic(self, D, real, fake, eps):
        return {"cost": D(torch.lerp(fake, real, eps.cuda()))}  # here


class LossOf64(wgan.Loss):
    def critic(self, D, real, fake, eps):
        return {"cost": D(torch.lerp(fake, real, torch.rand(64, 1, 1, 1)))}  # here


class LossWithoutEps(wgan.Loss):
    def critic(self, D, real, fake, latents):
        return {"cost": D(fake) - D(real)}


class LossWithStep(wgan.Loss):
    def critic(self, D, real, fake, eps, step):
        return {"cost": D(fake) - D(real)}


class LossOfColumns(wgan.Loss):
    def critic(self, D, real, fake, eps):
        return {"cost": (D(fake) - D(real))[:, None]}


class LossOfMeans(wgan.Loss):
    def critic(self, D, real, fake, eps):
        return {"cost": D(fake).mean() - D(real).mean()}


class LossOverwrites(wgan.losses.GradientPenalty):
    def critic(self, D, real, fake, eps):
        return {"cost": super().critic(D, real, fake, eps)["cost"].tanh().mul_(2)}
