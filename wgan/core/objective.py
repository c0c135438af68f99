"""The forward pass of an update: from samples, through both networks, to the terms of the loss."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from wgan.config import Config
from wgan.core import augment
from wgan.data.batch import Batch
from wgan.fast import Shortcut
from wgan.losses import Loss, Terms
from wgan.networks.adapter import Adapter
from wgan.parallel.random_layers import Dealer
from wgan.system.sample_rng import SampleRng

AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}
# Input gradients have a norm near 1, spread over many pixels and layers, and the smaller ones
# would underflow in float16. This leaves room for values up to 1000.
FP16_INNER_SCALE = 64.0


class Networks(nn.Module):
    """The generator, the critic and the loss, with the speed-ups that the probes found safe."""

    def __init__(self, generator: Adapter, critic: Adapter, loss: Loss) -> None:
        super().__init__()
        self.generator, self.critic, self.loss = generator, critic, loss
        self.tuned = self.channels_last = self.one_pass = self.generator_shortcut = False

    def tune(self, channels_last: bool, one_pass: bool, generator_shortcut: bool) -> None:
        """Turn on the shortcut for the critic, and with `generator_shortcut` for the generator too.

        With `one_pass`, the critic scores real and fake images together.
        """
        self.tuned, self.channels_last, self.one_pass = True, channels_last, one_pass
        self.generator_shortcut = generator_shortcut
        # A user's generator keeps its weights' format, since it also samples without the shortcut.
        for network, suits in (
            (self.generator, self.generator.shipped),
            (self.critic, channels_last),
        ):
            for layer in network.modules():
                if suits and isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                    layer.to(memory_format=torch.channels_last)

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        """Load some or all weights of both networks, by names such as `critic.0.weight`."""
        both = nn.ModuleDict({"generator": self.generator.network, "critic": self.critic.network})
        both.load_state_dict(weights, strict=False)

    def generate(self, latents: Tensor, labels: Tensor | None) -> Tensor:
        with Shortcut(True) if self.generator_shortcut else nullcontext():
            images = self.generator(latents, labels).to(latents.dtype)
        if self.generator_shortcut and not self.generator.shipped:
            return images.contiguous()  # a user's loss may call `view` on them
        return images

    def score(self, images: Tensor, labels: Tensor | None) -> Tensor:
        """Return the scores in the images' dtype, so that costs stay float32 under autocast."""
        if not self.channels_last:
            images = images.contiguous()
        with Shortcut(self.channels_last) if self.tuned else nullcontext():
            return self.critic(images, labels).to(images.dtype)


@dataclass(frozen=True)
class BoundCritic:
    """The `D` that a loss receives. `losses.Critic` documents its methods."""

    networks: Networks
    labels: Tensor | None
    inner_scale: float = 1.0

    def __call__(self, x: Tensor) -> Tensor:
        if self.labels is not None and x.shape[0] != self.labels.shape[0]:
            raise ValueError("D has one label for each sample. For two sets, use D.both(a, b).")
        return self.networks.score(x, self.labels)

    def both(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        if not self.networks.one_pass:
            return self(a), self(b)
        labels = None if self.labels is None else self.labels.repeat(2)
        on_a, on_b = self.networks.score(torch.cat([a, b]), labels).split([len(a), len(b)])
        return on_a, on_b

    def input_gradient(self, x: Tensor) -> Tensor:
        return self.with_gradient(x)[1]

    def with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = x if x.requires_grad else x.detach().requires_grad_()
        scores = self(x)
        # `autograd.grad` returns the gradient and touches no `.grad`, unlike `backward`.
        outer = torch.full_like(scores, self.inner_scale)
        (gradient,) = torch.autograd.grad(scores, x, outer, create_graph=True)
        return scores, gradient if self.inner_scale == 1 else gradient / self.inner_scale


class Objective(nn.Module):
    """The module that each replica or rank runs to update `role`, the critic or the generator."""

    def __init__(self, networks: Networks, role: str, config: Config) -> None:
        super().__init__()
        self.networks, self.role, self.config = networks, role, config

    def forward(self, factor: Tensor, batch: Batch) -> tuple[Tensor, Terms]:
        """Return `factor` times the summed cost, with shape (1,), and each term for each sample."""
        with self._autocast(factor.device):
            terms = self.terms(batch)
        total = terms["cost"].sum(0, keepdim=True) * factor
        return total, {name: term.detach() for name, term in terms.items()}

    def terms(self, batch: Batch) -> Terms:
        if batch.keys is None:
            return self._terms(batch)
        with Dealer(SampleRng(batch.keys, batch.latents.dtype)):
            return self._terms(batch)

    def _terms(self, batch: Batch) -> Terms:
        with torch.set_grad_enabled(self.role == "generator"):
            fake = self.networks.generate(batch.latents, batch.labels)
        real, fake = self._critic_inputs(batch, fake)
        inner_scale = FP16_INNER_SCALE if self.config.precision == "fp16" else 1.0
        D = BoundCritic(self.networks, batch.labels, inner_scale)
        if batch.eps is None:  # only the critic's batches have interpolation weights
            return self.networks.loss.generator(D, real, fake)
        return self.networks.loss.critic(D, real, fake, batch.eps)

    def _critic_inputs(self, batch: Batch, fake: Tensor) -> tuple[Tensor, Tensor]:
        """Return the real and fake images in the generator's range, with the same augmentation."""
        kinds, draws = self.config.train.augment, batch.augmentation
        low, high = pixel_range = self.config.model.pixel_range
        real = batch.images.to(fake.dtype).div(255 / (high - low))
        real = real.add_(low) if low else real
        if draws is None:
            return real, fake
        real = augment.flipped(real, draws) if "flip" in kinds else real
        real, fake = (augment.augmented(x, draws, kinds, pixel_range) for x in (real, fake))
        return real, fake

    def _autocast(self, device: torch.device) -> AbstractContextManager[Any]:
        """Return the autocast scope. `forward` enters it, because autocast is local to a thread."""
        if half := AUTOCAST.get(self.config.precision):
            # The cache could hand a weight that was cast under no_grad to a pass with gradients.
            return torch.autocast(device.type, half, cache_enabled=False)
        return nullcontext()
