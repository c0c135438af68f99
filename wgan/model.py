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
from wgan.data.labels import class_numbers
from wgan.fast import Shortcut
from wgan.networks.adapter import Adapter
from wgan.system.seeding import Stream, globals_restored, rng, seed_globals

PIXELS_PER_BATCH = 200_000


class Labels(nn.Module):
    """Turns a user's labels into the classes' positions, which the networks take.

    A class's label is its own number if all classes are whole numbers, and else its position.
    """

    numbers: Tensor

    def __init__(self, classes: tuple[str, ...]) -> None:
        super().__init__()
        numbers = class_numbers(classes) or range(len(classes))
        self.register_buffer("numbers", torch.tensor(numbers, dtype=torch.int64), persistent=False)

    def forward(self, labels: Tensor | None) -> Tensor | None:
        count = len(self.numbers)
        if count and labels is None:
            raise UserError(
                "this model is conditional: give labels (int64, N) as a second argument."
            )
        if labels is None:
            return None
        if not count:
            raise UserError(
                "this model takes no labels: train with model.conditional=true for that."
            )
        matches = labels[:, None] == self.numbers.to(labels.device)
        known = matches.any(1)
        has_values = not (torch.compiler.is_exporting() or labels.is_meta)
        if has_values and not known.all():
            raise UserError(
                f"there is no class {labels[~known][0].item()}. "
                f"The labels are {', '.join(map(str, self.numbers.tolist()))}."
            )
        # An export cannot raise an error, so there an unknown label indexes past the end.
        places = torch.where(known, matches.int().argmax(1), count)
        return torch.arange(count, device=labels.device)[places]


class UnitGenerator(nn.Module):
    """A generator whose pixels are in [0, 1], whatever range it was trained in."""

    def __init__(
        self, generator: Adapter, pixel_range: tuple[float, float], classes: tuple[str, ...]
    ) -> None:
        super().__init__()
        self.generator, self.pixel_range, self.labels = generator, pixel_range, Labels(classes)

    def forward(self, latents: Tensor, labels: Tensor | None = None) -> Tensor:
        return self.by_position(latents, self.labels(labels))

    def by_position(self, latents: Tensor, positions: Tensor | None) -> Tensor:
        low, high = self.pixel_range
        return ((self.generator(latents, positions) - low) / (high - low)).clamp(0, 1).contiguous()


class UnitCritic(nn.Module):
    """A critic that takes pixels in [0, 1], whatever range it was trained in."""

    def __init__(
        self, critic: Adapter, pixel_range: tuple[float, float], classes: tuple[str, ...]
    ) -> None:
        super().__init__()
        self.critic, self.pixel_range, self.labels = critic, pixel_range, Labels(classes)
        for weight in critic.parameters():  # a `view` in `forward` fails in channels-last
            weight.data = weight.data.clone(memory_format=torch.contiguous_format)

    def forward(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        return self.by_position(images, self.labels(labels) if self.critic.takes_labels else None)

    def by_position(self, images: Tensor, positions: Tensor | None) -> Tensor:
        low, high = self.pixel_range
        return self.critic((images * (high - low) + low).contiguous(), positions)


class Model:
    """A trained generator and critic. docs/python.md lists the public attributes.

    `sample`, `generator` and `critic` take labels. The other methods take the classes' positions,
    as the networks do.
    """

    def __init__(
        self,
        generator: Adapter,
        critic: Callable[[], Adapter],
        config: schema.ModelConfig,
        data: DataInfo,
        slice_size: int | None,
        noisy: bool,
    ) -> None:
        """`critic` builds the critic on first use, because importing its class may need consent.

        `noisy` says that the generator draws random numbers, in a run that may have no slices.
        """
        self.classes = tuple(data.classes) if config.conditional else ()
        self.generator = UnitGenerator(generator, config.pixel_range, self.classes).eval()
        self._make_critic, self._shipped = critic, generator.shipped
        self.data, self.latent_size, self.slice_size = data, config.latent_size, slice_size
        self.batch_size = max(1, PIXELS_PER_BATCH // math.prod(data.shape[1:]))
        if slice_size and not generator.shipped:
            self.batch_size = slice_size
        self._pads = bool(slice_size) or noisy
        self.run: Path | None = None
        self.summary: dict[str, Any] = {}

    @cached_property
    def critic(self) -> UnitCritic:
        with torch.inference_mode(False):  # or its weights could never be differentiated
            critic = UnitCritic(self._make_critic(), self.generator.pixel_range, self.classes)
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
        return torch.cat(list(self.stream(count, seed, self.positions(count, label))))

    def denormalize(self, images: Tensor) -> Tensor:
        """Convert images N×C×H×W from [0, 1] to the data's own units: 0 to 255 for 8 bits."""
        images = torch.as_tensor(images)
        channels = self.data.channels
        if images.dim() < 3 or images.shape[-3] != channels or not images.is_floating_point():
            raise UserError(
                f"denormalize takes floats N×{channels}×H×W, as `sample` gives them, and not "
                f"{images.dtype} of shape {tuple(images.shape)}."
            )
        images = images.to(torch.promote_types(images.dtype, torch.float32))
        low, high = images.new_tensor(self.data.units or ((0, 255),)).T[..., None, None]
        return torch.lerp(low, high, images)

    def labels_of(self, positions: Tensor) -> Tensor:
        return self.generator.labels.numbers.cpu()[positions]

    def positions(self, count: int, label: int | str | None) -> Tensor | None:
        """Return the classes of `count` samples for `sample`'s `label`."""
        count = _whole("count", count, 1)
        if label is None:
            return torch.arange(count) % len(self.classes) if self.classes else None
        if not self.classes:
            raise UserError(
                "this run has no classes to choose from: train with model.conditional=true."
            )
        known = {str(n): i for i, n in enumerate(self.generator.labels.numbers.tolist())}
        if isinstance(label, str):  # among names, a folder called "7" comes before position 7
            known |= {name: i for i, name in enumerate(self.classes)}
            label = unicodedata.normalize("NFC", label)
        else:
            label = _whole("label", label)
        if str(label) not in known:
            position = f", or its number from 0 to {len(self.classes) - 1}"
            raise UserError(
                f"there is no class {label!r}. Give one of {', '.join(self.classes)}"
                f"{'' if class_numbers(self.classes) else position}."
            )
        return torch.full((count,), known[str(label)])

    def latents(self, count: int, seed: int) -> Iterator[Tensor]:
        source = rng(_whole("seed", seed, 0), Stream.SAMPLES)
        for start in range(0, count, self.batch_size):
            shape = (min(self.batch_size, count - start), self.latent_size)
            yield torch.from_numpy(source.standard_normal(shape, np.float32))

    def stream(self, count: int, seed: int, positions: Tensor | None) -> Iterator[Tensor]:
        """Yield the images of `sample` in batches."""
        return self.draw(self.latents(count, seed), positions, seed)

    def draw(
        self, batches: Iterable[Tensor], positions: Tensor | None, seed: int
    ) -> Iterator[Tensor]:
        """Yield images on the CPU for each batch of latents. `positions` covers all the batches."""
        weight, start = self.weight, 0
        for latents in batches:
            # Pad to a whole batch, so that an image's noise does not depend on the count.
            rows = torch.arange(self.batch_size if self._pads else len(latents)) % len(latents)
            these = None if positions is None else positions[start + rows].to(weight.device)
            with torch.no_grad(), globals_restored([weight.device]):
                seed_globals(int(rng(seed, Stream.SAMPLES, start).integers(2**63)), [weight.device])
                with Shortcut(True) if self._shipped else nullcontext():
                    images = self.generator.by_position(latents[rows].to(weight), these)
            yield images[: len(latents)].float().cpu()
            start += len(latents)

    def critic_gradient(self, images: Tensor, positions: Tensor | None) -> Tensor:
        """Return the critic's gradient at images in [0, 1], on the CPU."""
        weight, size = self.weight, self.slice_size or 2
        parts: list[Tensor] = []
        for start in range(0, len(images), size):
            rows = torch.arange(start, start + size) % len(images)
            x = images[rows].to(weight).requires_grad_()
            these = None if positions is None else positions[rows].to(weight.device)
            parts += torch.autograd.grad(
                self.critic.by_position(x, these).sum(), x, materialize_grads=True
            )
        return torch.cat(parts)[: len(images)].float().cpu()


def _whole(name: str, value: SupportsIndex, least: int | None = None) -> int:
    with suppress(TypeError):
        if least is None or operator.index(value) >= least:
            return operator.index(value)
    limit = "" if least is None else f" of at least {least}"
    raise UserError(f"the {name} must be a whole number{limit}, not {value!r}.")
