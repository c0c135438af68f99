"""The forward pass of an update: from samples, through both networks, to the terms of the loss."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from wgan.config import Config
from wgan.core import augment
from wgan.data.batch import Batch
from wgan.fast import Shortcut
from wgan.losses import Loss, Terms, extras_of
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
        self.own_loss = type(loss).__module__ != Loss.__module__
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
            return self.generator(latents, labels).to(latents.dtype)

    def score(self, images: Tensor, labels: Tensor | None) -> Tensor:
        """Return the scores in the images' dtype, so that costs stay float32 under autocast."""
        return self.through_critic(self.critic, images, labels).to(images.dtype)

    def through_critic(
        self, call: Callable[..., Any], images: Tensor, labels: Tensor | None
    ) -> Any:
        """Call the critic, or one of its methods, in the memory format and scope that suit it."""
        if not self.channels_last:
            images = images.contiguous()
        with Shortcut(self.channels_last) if self.tuned else nullcontext():
            return call(images, labels)


@dataclass(frozen=True)
class BoundCritic:
    """The `D` that a loss receives. `losses.Critic` documents its methods."""

    networks: Networks
    labels: Tensor | None
    inner_scale: float = 1.0
    rng: SampleRng | None = None  # the source of the pass's dealt draws

    def __call__(self, x: Tensor) -> Tensor:
        return self.networks.score(x, self._labels_for(x))

    def outputs(self, x: Tensor) -> Any:
        def as_stock(output: Tensor) -> Tensor:
            return (output.to(x.dtype) if output.is_floating_point() else output).contiguous()

        outputs = self.networks.through_critic(self.networks.critic.outputs, x, self._labels_for(x))
        return tree_map_only(Tensor, as_stock, outputs)

    def both(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        if not self.networks.one_pass:
            return self(a), self(b)
        labels = None if self.labels is None else self.labels.repeat(2)
        with self.rng.two_rows_each() if self.rng else nullcontext():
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

    def _labels_for(self, x: Tensor) -> Tensor | None:
        if self.labels is not None and self.networks.critic.takes_labels:
            if x.shape[0] != self.labels.shape[0]:
                raise ValueError("D has one label for each sample. For two sets, use D.both(a, b).")
            return self.labels
        return None


def loss_terms(
    D: BoundCritic, real: Tensor, fake: Tensor, eps: Tensor | None, latents: Tensor
) -> Terms:
    """Call the loss for the critic's update, which alone has `eps`, or else for the generator's."""
    networks, labels = D.networks, D.labels

    def G(z: Tensor) -> Tensor:
        if labels is not None and z.shape[0] != labels.shape[0]:
            raise ValueError("G has one label for each sample. For two sets, call it twice.")
        with nullcontext() if eps is None else torch.no_grad():
            return networks.generate(z, labels).contiguous()

    if networks.own_loss:  # it may call `view` on the images or their gradients
        real, fake = real.contiguous(), fake.contiguous()
    method: Callable[..., Terms] = networks.loss.generator if eps is None else networks.loss.critic
    extras = {"labels": labels, "latents": latents.detach(), "G": G}
    inputs = (D, real, fake) if eps is None else (D, real, fake, eps)
    return method(*inputs, **{name: extras[name] for name in extras_of(method)})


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
        rng = None if batch.keys is None else SampleRng(batch.keys, batch.latents.dtype)
        inner_scale = FP16_INNER_SCALE if self.config.precision == "fp16" else 1.0
        D = BoundCritic(self.networks, batch.labels, inner_scale, rng)
        with Dealer(rng) if rng else nullcontext():
            with torch.set_grad_enabled(self.role == "generator"):
                fake = self.networks.generate(batch.latents, batch.labels)
            return loss_terms(D, *self._critic_inputs(batch, fake), batch.eps, batch.latents)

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
