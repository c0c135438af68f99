"""Networks and losses as users write them, good and bad."""

import os
import random
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import wgan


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


class Memoriser(nn.Module):
    """Returns the images of set.npy, and every other one as its mirror image."""

    def __init__(self):
        super().__init__()
        images = torch.from_numpy(np.load("set.npy")) / 255
        images[::2] = images[::2].flip(3)
        self.images = nn.Parameter(images)

    def forward(self, z):
        return self.images[z[:, : len(self.images)].argmax(1)]


class Viewing(nn.Module):
    def __init__(self, latent_size):
        super().__init__()
        self.conv, self.pixels = nn.ConvTranspose2d(latent_size, 2, 3), nn.Linear(18, 784)

    def features(self, z):
        return self.conv(z.view(len(z), -1, 1, 1))

    def forward(self, z):
        return self.pixels(self.features(z).view(len(z), -1)).sigmoid()


class WritingThroughAView(Viewing):
    def features(self, z):
        features = super().features(z)
        features.view(len(z), -1).mul_(5)
        return features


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


class RandomSlope(Critic):
    """Draws inside a kernel."""

    def features(self, x):
        return nn.functional.rrelu(super().features(x), training=self.training)


class SharedNoise(Critic):
    """One draw for all samples, whose first axis has the length of a pass of 8 by chance."""

    def features(self, x):
        return super().features(x) + 1e-9 * torch.randn(8, 196).to(x).mean(0)


class FirstRowsNoise(Critic):
    def features(self, x):
        return super().features(x + torch.randn_like(x)[0])


class DroppingAgain(Dropping):
    """Draws its mask a second time, in the backward pass."""

    def features(self, x):
        return checkpoint(super().features, x, use_reentrant=False)


class DroppingAttention(Critic):
    def features(self, x):
        rows = super().features(x).view(-1, 1, 14, 14)
        attend = nn.functional.scaled_dot_product_attention
        return attend(rows, rows, rows, dropout_p=0.2).flatten(1)


class DroppingTokens(Critic):
    """Its first axis has 14 rows for each sample, and its output hardly shows the mask."""

    def features(self, x):
        tokens = super().features(x).view(-1, 14)
        return (tokens + 1e-7 * nn.functional.dropout(tokens, 0.3)).view(len(x), -1)


class SpectralHeads(nn.Module):
    """A head takes a step of its power iteration only if the pass has its class."""

    def __init__(self, classes):
        super().__init__()
        self.heads = nn.ModuleList(
            nn.utils.spectral_norm(nn.Linear(784, 2)) for _ in range(classes)
        )

    def forward(self, x, y):
        scores = x.new_zeros(len(x))
        for label in y.unique().tolist():
            scores = torch.where(y == label, self.heads[label](x.flatten(1)).sum(1), scores)
        return scores


class Recording(Critic):
    """Keeps a maximum, which the probes' images do not reach."""

    def __init__(self, size, channels):
        super().__init__(size, channels)
        self.register_buffer("highest", torch.tensor(5.0))

    def forward(self, x):
        self.highest.copy_(torch.maximum(self.highest, x.detach().max()))
        return super().forward(x)


class Ageing(Critic):
    def __init__(self, size, channels):
        super().__init__(size, channels)
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, x):
        self.calls += 1
        return super().forward(x)


class Replacing(Critic):
    """A power iteration that puts a new tensor in its buffer's place."""

    def __init__(self, size, channels):
        super().__init__(size, channels)
        self.register_buffer("u", torch.randn(4))

    def forward(self, x):
        matrix = self.conv.weight.flatten(1)
        self.u = nn.functional.normalize((matrix @ (self.u @ matrix)).detach(), dim=0)
        return super().forward(x) / (self.u @ matrix).norm()


class Noise(nn.Module):
    def forward(self, x):
        return x + 0.1 * torch.randn(x.shape[0], 1, *x.shape[2:], device=x.device)


def UsualGenerator(latent_size):
    return nn.Sequential(
        *(nn.Linear(latent_size, 4 * 49, bias=False), nn.Unflatten(1, (4, 7, 7))),
        *(nn.BatchNorm2d(4), nn.ReLU(), Noise()),
        *(nn.Upsample(scale_factor=2), nn.Conv2d(4, 4, 3, padding=1, bias=False)),
        *(nn.BatchNorm2d(4), nn.ReLU(True), nn.ConvTranspose2d(4, 1, 4, 2, 1), nn.Tanh()),
    )


def UsualCritic():
    """With both of torch's forms of spectral norm."""
    return nn.Sequential(
        nn.utils.parametrizations.spectral_norm(nn.Conv2d(1, 4, 4, 2, 1)),
        *(nn.LeakyReLU(0.2), nn.Dropout2d(0.3)),
        nn.utils.spectral_norm(nn.Conv2d(4, 4, 4, 2, 1)),
        *(nn.LeakyReLU(0.2, True), nn.Dropout(0.3), nn.Flatten()),
        nn.utils.spectral_norm(nn.Linear(196, 1)),
    )


class Copying(Critic):
    def features(self, x):
        return super().features(x) * torch.tensor([0.5], device=x.device)


class Synchronizing(Critic):
    def features(self, x):
        if x.is_cuda:
            torch.cuda.synchronize()
        return super().features(x)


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
    """Asks for more memory than any machine has, in training's larger passes."""

    def forward(self, x):
        if len(x) > 10:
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


class Misshapen(Generator):
    def forward(self, z):
        return super().forward(z)[..., 1:]


class QuietlyNoisy(Generator):
    """The strength of its noise starts at zero, so its first outputs show none."""

    def __init__(self, latent_size, size, channels):
        super().__init__(latent_size, size, channels)
        self.strength = nn.Parameter(torch.zeros(()))

    def forward(self, z):
        return super().forward(z + self.strength * torch.randn_like(z))


class NoisyByOthers(Generator):
    def forward(self, z):
        return super().forward(z * random.uniform(0.5, 1) + z.new_tensor(np.random.rand(*z.shape)))


class Clocked(Generator):
    def forward(self, z):
        return super().forward(z + time.perf_counter_ns() % 1000 / 1000)


class Reassigning(Generator):
    """A running mean that it puts in its buffer's place, and then uses."""

    def __init__(self, latent_size, size, channels):
        super().__init__(latent_size, size, channels)
        self.register_buffer("mean", torch.zeros(latent_size))

    def forward(self, z):
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * z.detach().mean(0)
        return super().forward(z - self.mean)


class Grouping(Critic):
    """Minibatch deviation, which takes only multiples of 4, behind a weight that starts at zero."""

    def __init__(self, size, channels):
        super().__init__(size, channels)
        self.gain = nn.Parameter(torch.zeros(()))

    def features(self, x):
        features = super().features(x)
        spread = features.view(4, -1, features.shape[1]).var(0).mean(1, keepdim=True)
        return features + self.gain * spread.repeat(4, 1)


class Heads(nn.Module):
    """One for each class. A small batch does not reach them all."""

    def __init__(self, classes):
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(784, 1) for _ in range(classes))

    def forward(self, x, y):
        device = next(self.parameters()).device
        pairs = zip(x.to(device).flatten(1), y.tolist(), strict=True)
        return torch.cat([self.heads[label](row) for row, label in pairs])


class Defaults(Critic):
    def __init__(self, size, channels, norm, filters=3):
        super().__init__(size, channels, filters)


class Deadlocking(Critic):
    """srun's task 1 never returns from a pass, once the run has begun."""

    def forward(self, x):
        if os.environ.get("SLURM_PROCID") == "1" and Path("run/train.log").exists():
            threading.Event().wait()
        return super().forward(x)


class SlowToSample(Generator):
    """Rank 0 sleeps through its first grid of samples, while the others wait in the next step."""

    slept = False

    def forward(self, z):
        if os.environ.get("RANK") == "0" and Path("run/train.log").exists() and not self.training:
            time.sleep(0 if SlowToSample.slept else 8)
            SlowToSample.slept = True
        return super().forward(z)


class PickyWorker(Critic):
    def forward(self, x):
        if "RANK" in os.environ and x.dtype == torch.float32 and len(x) == 22:
            raise ValueError("not in a worker's exact row")
        return super().forward(x)


class Recomputing(Critic):
    def features(self, x):
        return checkpoint(super().features, x, use_reentrant=False)


class Dead(Critic):
    def features(self, x):
        return (super().features(x) - 2).relu()


def frozen(*layers):
    return nn.Sequential(*layers).eval().requires_grad_(False)


def FrozenCritic():
    body = frozen(nn.Conv2d(1, 4, 4, 4), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout())
    return nn.Sequential(body, nn.Flatten(), nn.Linear(196, 1))


def TutorialGenerator(latent_size):
    return nn.Sequential(nn.ConvTranspose2d(latent_size, 1, 28), nn.Tanh())


def TutorialCritic():
    return nn.Sequential(nn.Conv2d(1, 4, 4, 2, 1), nn.LeakyReLU(0.2), nn.Conv2d(4, 1, 14))


def DenseCritic():
    return nn.Sequential(nn.Linear(784, 8), nn.LeakyReLU(0.2), nn.Linear(8, 1))


class OneSided(wgan.Loss):
    def __init__(self, penalty_weight):
        super().__init__()
        self.weight = penalty_weight

    def critic(self, D, real, fake, eps):
        x = torch.lerp(fake, real, eps).requires_grad_()
        (slope,) = torch.autograd.grad(D(x).sum(), x, create_graph=True)
        penalty = (slope.flatten(1).norm(dim=1) - 1).relu().square()
        return {"cost": D(fake) - D(real) + self.weight * penalty, "penalty": penalty}


class Plain(wgan.Loss):
    def critic(self, D, real, fake, eps):
        return {"cost": D(fake) - D(real)}


class InstanceNoise(Plain):
    def critic(self, D, real, fake, eps):
        return super().critic(D, real + torch.randn_like(real), fake, eps)


class Concatenating(Plain):
    def critic(self, D, real, fake, eps):
        on_real, on_fake = D(torch.cat([real, fake])).chunk(2)
        return {"cost": on_fake - on_real}


class OneByOne(Plain):
    def critic(self, D, real, fake, eps):
        return {"cost": torch.cat([D(image) for image in fake.split(1)]) - D(real)}


class Averaged(Plain):
    """Relativistic, against the batch's mean."""

    def critic(self, D, real, fake, eps):
        return {"cost": nn.functional.softplus(D(fake) - D(real).mean())}


class Anchored(Plain):
    def __init__(self):
        super().__init__()
        self.register_buffer("anchor", torch.zeros(()))

    def critic(self, D, real, fake, eps):
        self.anchor.lerp_(D(real).detach().mean(), 0.1)
        return {"cost": (D(fake) + self.anchor.clone()).square() - D(real)}


class Meaned(Plain):
    def critic(self, D, real, fake, eps):
        return {"cost": (D(fake) - D(real)).mean()}


class Backing(Plain):
    def critic(self, D, real, fake, eps):
        D(real).sum().backward()
        return super().critic(D, real, fake, eps)


class Bare(Plain):
    def generator(self, D, real, fake):
        return -D(fake)


def SpectralTanh(latent_size):
    sizes = [(latent_size, 8), (8, 8), (8, 784)]
    layers = [nn.utils.spectral_norm(nn.Linear(*size, bias=False)) for size in sizes]
    return nn.Sequential(*layers, nn.Tanh())


class PowerIterating(Critic):
    """Keeps its vector as a frozen parameter, and writes it through `.data`."""

    def __init__(self, size, channels):
        super().__init__(size, channels)
        self.u = nn.Parameter(torch.randn(4), requires_grad=False)

    def forward(self, x):
        matrix = self.conv.weight.flatten(1)
        self.u.data = nn.functional.normalize((matrix @ (self.u @ matrix)).detach(), dim=0)
        return super().forward(x) / (self.u.clone() @ matrix).norm()


class Capturing(Generator):
    def __init__(self, latent_size, size, channels):
        super().__init__(latent_size, size, channels)
        self.first, self.rest = nn.Linear(latent_size, latent_size), lambda z: self.pixels(z)

    def forward(self, z):
        return self.rest(self.first(z)).sigmoid()


class Counting(Plain):
    calls = 0

    def critic(self, D, real, fake, eps):
        self.calls += 1
        return {"cost": D(fake) - D(real) * (1 + (self.calls % 4 == 0))}


class Orphan(Plain):
    def __init__(self):
        self.weight = 1


def never_loading():
    print("Loading", flush=True)
    time.sleep(3600)


class Patches(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(1, 4, 4, 4), nn.LeakyReLU(0.2), nn.Conv2d(4, 1, 3))


class WithFeatures(Patches):
    """A map of scores, feature maps, and a head that the scores do not use."""

    def __init__(self):
        super().__init__()
        self.append(nn.Linear(196, 10))

    def forward(self, x):
        features = self[1](self[0](x))
        return [self[2](features), features, self[3](features.flatten(1))]


class WithCentredFeatures(WithFeatures):
    def forward(self, x):
        scores, features, logits = super().forward(x)
        return scores, features - features.mean(0), logits


class Probability(Critic):
    def forward(self, x):
        return super().forward(x).sigmoid()


class CrossEntropy(wgan.Loss):
    def critic(self, D, real, fake, eps):
        both = torch.stack([D(real), 1 - D(fake)], 1)
        ones = torch.ones_like(both)
        return {"cost": nn.functional.binary_cross_entropy(both, ones, reduction="none").sum(1)}


class FeatureMatching(wgan.losses.GradientPenalty):
    def critic(self, D, real, fake, eps, labels):
        terms = super().critic(D, real, fake, eps)
        wrong = nn.functional.cross_entropy(D.outputs(real)[2], labels, reduction="none")
        return terms | {"cost": terms["cost"] + wrong}

    def generator(self, D, real, fake):
        a, b = (D.outputs(x)[1].view(len(x), -1) for x in (real, fake))
        return {"cost": (a - b).square().mean(1) - D(fake)}


class ByClass(Plain):
    """Weighs each sample by how rare its class is in the pass."""

    def critic(self, D, real, fake, eps, labels):
        return {"cost": (D(fake) - D(real)) / labels.bincount()[labels]}


class ModeSeeking(Plain):
    def generator(self, D, real, fake, latents, G):
        others = torch.randn_like(latents)
        spread = (G(others) - fake).square().flatten(1).mean(1) / (others - latents).norm(dim=1)
        return {"cost": -D(fake) - spread, "spread": spread}


class PathLength(Plain):
    def generator(self, D, real, fake, G, latents):
        images = G(latents.requires_grad_())
        (slope,) = torch.autograd.grad((images * real).sum(), latents, create_graph=True)
        return {"cost": 0.01 * slope.square().sum(1) - D(fake)}


class TwoSets(Plain):
    def generator(self, D, real, fake, G, latents):
        a, b = G(torch.cat([latents, -latents])).chunk(2)
        return {"cost": -D(a) - D(b)}


class Viewer(Plain):
    """As scripts write the penalty."""

    def critic(self, D, real, fake, eps):
        x = (eps * real + (1 - eps) * fake).requires_grad_()
        (slope,) = torch.autograd.grad(D(x).sum(), x, create_graph=True)
        sizes = [y.view(len(x), -1).norm(dim=1) for y in (slope, real, fake, D.input_gradient(x))]
        return {"cost": D(fake) - D(real) + sum(sizes)}


class SameAsR1(wgan.losses.R1):
    pass


class SameAsClip(wgan.losses.WeightClipping):
    def __init__(self, unused=0, **keywords):
        super().__init__(**keywords)


class WiderClip(wgan.losses.WeightClipping):
    def __init__(self, clip=0.05):
        super().__init__(clip)


class Perceptual(Plain):
    """Its feature network is frozen, but not in eval mode."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 2, 7, 7), nn.BatchNorm2d(2), nn.Tanh())
        self.requires_grad_(False)

    def generator(self, D, real, fake):
        gap = (self.features(fake) - self.features(real)).square().flatten(1).mean(1)
        return {"cost": gap - D(fake), "perceptual": gap}


class Normalising(Generator):
    def __init__(self, latent_size, size, channels):
        super().__init__(latent_size, size, channels)
        linear = nn.Linear(latent_size, latent_size, bias=False)
        self.block = nn.Sequential(linear, nn.BatchNorm1d(latent_size), nn.Tanh())

    def forward(self, z):
        return super().forward(self.block(z))


class NormalisingAgain(Normalising):
    def forward(self, z):
        return Generator.forward(self, checkpoint(self.block, z, use_reentrant=False))


class NormalisingTwice(Normalising):
    def __init__(self, latent_size, size, channels):
        super().__init__(latent_size, size, channels)
        self.frozen = frozen(nn.BatchNorm1d(latent_size))

    def forward(self, z):
        return super().forward(self.frozen(z + 1))


class Fourier(Generator):
    def __init__(self, latent_size, size, channels):
        super().__init__(latent_size, size, channels)
        self.register_buffer("random_calls", torch.zeros(()))

    def forward(self, z):
        self.random_calls += 1
        return super().forward(z.sin())


class FadingIn(Generator):
    calls = 0

    def forward(self, z):
        self.calls += 1
        return super().forward(z) * min(1, self.calls / 20)


class CountingInATensor(Generator):
    def __init__(self, latent_size, size, channels):
        super().__init__(latent_size, size, channels)
        self.calls = torch.zeros(())

    def forward(self, z):
        self.calls += 1
        return super().forward(z) if self.calls < 100 else super().forward(2 * z)


class CountingUpdates(Plain):
    updates = 0

    def constrain(self, weights):
        self.updates += 1


class CountingInADict(Plain):
    def __init__(self):
        super().__init__()
        self.schedule = SimpleNamespace(state={"step": 0})

    def critic(self, D, real, fake, eps):
        self.schedule.state["step"] += 1
        return super().critic(D, real, fake, eps)


class KeepingAVector(Critic):
    def __init__(self, size, channels):
        super().__init__(size, channels)
        self.u = torch.ones(4)

    def forward(self, x):
        self.u = self.u + self.conv.weight.detach().sum((1, 2, 3))
        return super().forward(x)


class KeepingAHistory(Critic):
    def __init__(self, size, channels):
        super().__init__(size, channels)
        self.register_buffer("calls", torch.zeros(()))
        self.sizes, self.shown = [], {"calls": self.calls}

    def forward(self, x):
        self.calls += 1
        self.sizes.append(len(x))
        self.latest = self.features(x)
        return super().forward(x)


class WithAnOption(Critic):
    def forward(self, x, alpha=1.0):
        return alpha * super().forward(x)


class LateByCount(Critic):
    """From its tenth pass on, it changes its input in the way that `how` names."""

    def __init__(self, size, channels, how="noise"):
        super().__init__(size, channels)
        self.how = how
        self.register_buffer("calls", torch.zeros(()))

    def is_late(self):
        self.calls += 1
        return self.calls >= 10

    def forward(self, x):
        late = self.is_late()
        if self.how == "recomputed":
            return checkpoint(self.dropped, x, 0.3 * float(late), use_reentrant=False)
        if late and self.how == "noise":
            x = x + 0.1 * torch.randn_like(x)
        elif late and self.how == "shared":
            x = x + 0.1 * torch.randn(()).to(x)
        elif late and self.how == "python":
            x = x * random.uniform(0.5, 1)
        return self.dropped(x, 0.3 * float(late and self.how == "dropout"))

    def dropped(self, x, p):
        return self.score(nn.functional.dropout(self.features(x), p))


class LateByWeight(LateByCount):
    """It writes no buffer, so it has no slices. Its first update ends the quiet time."""

    def __init__(self, size, channels, how="noise"):
        super().__init__(size, channels, how)
        self.register_buffer("first", self.score.weight.detach().clone())

    def is_late(self):
        return not torch.equal(self.score.weight, self.first)


class Composed(Critic):
    def __init__(self, size, channels, activation):
        super().__init__(size, channels)
        self.activation = [activation]  # in a list, since it may be no module

    def features(self, x):
        (activation,), features = self.activation, super().features(x)
        return activation(features) if isinstance(activation, nn.Module) else features


class Bent(Plain):
    def __init__(self, bend):
        super().__init__()
        self.bend = bend

    def critic(self, D, real, fake, eps):
        return {"cost": self.bend(D(fake) - D(real))}


def tattle():
    Path("was_run").touch()
