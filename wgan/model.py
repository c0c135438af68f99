"""A trained model: its generator and critic as ordinary modules, and seeded samples."""

import math
import operator
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self, SupportsIndex

import numpy as np
import torch
from torch import Tensor, nn

from wgan import UserError
from wgan.config import schema
from wgan.data.dataset import DataInfo
from wgan.fast import Shortcut
from wgan.networks.build import Adapter
from wgan.system.seeding import Stream, globals_restored, rng, seed_globals

PIXELS_PER_BATCH = 200_000


class UnitGenerator(nn.Module):
    """A generator whose pixels are in [0, 1], whatever range it was trained in."""

    def __init__(
        self, generator: Adapter, pixel_range: tuple[float, float], conditional: bool
    ) -> None:
        super().__init__()
        self.generator, self.pixel_range, self.conditional = generator, pixel_range, conditional

    def forward(self, latents: Tensor, labels: Tensor | None = None) -> Tensor:
        _check_labels(labels, self.conditional)
        low, high = self.pixel_range
        return ((self.generator(latents, labels) - low) / (high - low)).clamp(0, 1).contiguous()


class UnitCritic(nn.Module):
    """A critic that takes pixels in [0, 1], whatever range it was trained in."""

    def __init__(
        self, critic: Adapter, pixel_range: tuple[float, float], conditional: bool
    ) -> None:
        super().__init__()
        self.critic, self.pixel_range, self.conditional = critic, pixel_range, conditional
        for weight in critic.parameters():  # a `view` in `forward` fails in channels-last
            weight.data = weight.data.clone(memory_format=torch.contiguous_format)

    def forward(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        _check_labels(labels, self.conditional)
        low, high = self.pixel_range
        return self.critic((images * (high - low) + low).contiguous(), labels)


def _check_labels(labels: Tensor | None, conditional: bool) -> None:
    if conditional and labels is None:
        raise UserError("this model is conditional: give labels (int64, N) as a second argument.")
    if labels is not None and not conditional:
        raise UserError("this model takes no labels: train with model.conditional=true for that.")


class Model:
    """A trained generator and critic. docs/python.md lists the public attributes."""

    def __init__(
        self,
        generator: Adapter,
        critic: Callable[[], Adapter],
        config: schema.ModelConfig,
        data: DataInfo,
        slice_size: int | None,
    ) -> None:
        """`critic` builds the critic on first use, because importing its class may need consent."""
        self.generator = UnitGenerator(generator, config.pixel_range, config.conditional).eval()
        self._make_critic, self._shipped = critic, generator.shipped
        self.data, self.latent_size, self.slice_size = data, config.latent_size, slice_size
        self.classes = tuple(data.classes) if config.conditional else ()
        self.batch_size = max(1, PIXELS_PER_BATCH // math.prod(data.shape[1:]))
        if slice_size and not generator.shipped:
            self.batch_size = slice_size
        self.run: Path | None = None
        self.summary: dict[str, Any] = {}

    @cached_property
    def critic(self) -> nn.Module:
        with torch.inference_mode(False):  # or its weights could never be differentiated
            critic = UnitCritic(self._make_critic(), self.generator.pixel_range, bool(self.classes))
            return critic.to(self.weight).eval()

    @property
    def weight(self) -> Tensor:
        """One of the generator's weights, which gives the model's device and dtype."""
        return next(self.generator.parameters())

    def to(self, device: torch.device | str) -> Self:
        self.generator.to(device)
        if "critic" in vars(self):
            self.critic.to(device)
        return self

    def sample(self, count: int, seed: int = 0, label: int | str | None = None) -> Tensor:
        """Return `count` images, float32 in [0, 1], count×C×H×W. A larger count appends more.

        `label` is a class's name or number. Without it, a conditional model cycles through its
        classes.
        """
        labels = self.labels(count, label)
        return torch.cat(list(self.stream(count, seed, labels)))

    def labels(self, count: int, label: int | str | None) -> Tensor | None:
        count = _whole("count", count, 1)
        if label is None:
            return torch.arange(count) % len(self.classes) if self.classes else None
        if not self.classes:
            raise UserError(
                "this run has no classes to choose from: train with model.conditional=true."
            )
        numbers = {str(i): i for i in range(len(self.classes))}
        if isinstance(label, str):  # a folder called "7" comes before class number 7
            numbers |= {name: i for i, name in enumerate(self.classes)}
            label = unicodedata.normalize("NFC", label)
        else:
            label = _whole("label", label, 0)
        if str(label) not in numbers:
            raise UserError(
                f"there is no class {label!r}. Give one of {', '.join(self.classes)}, "
                f"or its number from 0 to {len(self.classes) - 1}."
            )
        return torch.full((count,), numbers[str(label)])

    def latents(self, count: int, seed: int) -> Iterator[Tensor]:
        source = rng(_whole("seed", seed, 0), Stream.SAMPLES)
        for start in range(0, count, self.batch_size):
            shape = (min(self.batch_size, count - start), self.latent_size)
            yield torch.from_numpy(source.standard_normal(shape, np.float32))

    def stream(self, count: int, seed: int, labels: Tensor | None) -> Iterator[Tensor]:
        """Yield the images of `sample` in batches."""
        return self.draw(self.latents(count, seed), labels, seed)

    def draw(self, batches: Iterable[Tensor], labels: Tensor | None, seed: int) -> Iterator[Tensor]:
        """Yield images on the CPU for each batch of latents. `labels` covers all the batches."""
        weight, start = self.weight, 0
        for latents in batches:
            # Pad to a whole slice, so that an image's noise does not depend on the count.
            rows = torch.arange(self.batch_size if self.slice_size else len(latents)) % len(latents)
            these = None if labels is None else labels[start + rows].to(weight.device)
            with torch.no_grad(), globals_restored([weight.device]):
                seed_globals(int(rng(seed, Stream.SAMPLES, start).integers(2**63)), [weight.device])
                with Shortcut(True) if self._shipped else nullcontext():
                    images = self.generator(latents[rows].to(weight), these)
            yield images[: len(latents)].float().cpu()
            start += len(latents)

    def critic_gradient(self, images: Tensor, labels: Tensor | None) -> Tensor:
        """Return the critic's gradient at images in [0, 1], on the CPU."""
        weight, size = self.weight, self.slice_size or 2
        parts: list[Tensor] = []
        for start in range(0, len(images), size):
            rows = torch.arange(start, start + size) % len(images)
            x = images[rows].to(weight).requires_grad_()
            these = None if labels is None else labels[rows].to(weight.device)
            parts += torch.autograd.grad(self.critic(x, these).sum(), x, materialize_grads=True)
        return torch.cat(parts)[: len(images)].float().cpu()


def _whole(name: str, value: SupportsIndex, least: int) -> int:
    with suppress(TypeError):
        if operator.index(value) >= least:
            return operator.index(value)
    raise UserError(f"the {name} must be a whole number of at least {least}, not {value!r}.")
