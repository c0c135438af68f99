"""A trained model: its generator and critic as ordinary modules, and seeded samples."""

import math
import operator
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self, SupportsIndex

import numpy as np
import torch
from torch import Tensor, nn

from wgan import checkpoint
from wgan.classes import require_trust
from wgan.config import schema
from wgan.data import DataInfo
from wgan.draws import Stream, rng
from wgan.errors import UserError
from wgan.networks.build import build_network
from wgan.networks.projection import call

PIXELS_AT_ONCE = 200_000


class UnitPixels(nn.Module):
    """A generator whose pixels are in [0, 1], whatever range it was trained in."""

    def __init__(self, generator: nn.Module, pixel_range: tuple[float, float]) -> None:
        super().__init__()
        self.generator, self.pixel_range = generator, pixel_range

    def forward(self, latents: Tensor, labels: Tensor | None = None) -> Tensor:
        low, high = self.pixel_range
        return ((call(self.generator, latents, labels) - low) / (high - low)).clamp(0, 1)


class UnitCritic(nn.Module):
    """A critic that takes pixels in [0, 1], whatever range it was trained in."""

    def __init__(self, critic: nn.Module, pixel_range: tuple[float, float]) -> None:
        super().__init__()
        self.critic, self.pixel_range = critic, pixel_range

    def forward(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        low, high = self.pixel_range
        return call(self.critic, images * (high - low) + low, labels).flatten()


class Model:
    """docs/python.md says which of these names are public."""

    def __init__(
        self,
        generator: nn.Module,
        critic: Callable[[], nn.Module],
        config: schema.Model,
        data: DataInfo,
    ) -> None:
        """`critic` is called when it is first needed, since its class may need consent."""
        self.generator: nn.Module = UnitPixels(generator, config.pixel_range).eval()
        self._make_critic, self._pixel_range = critic, config.pixel_range
        self.data, self.latent_size = data, config.latent_size
        self.classes = tuple(data.classes) if config.conditional else ()
        self.at_once = max(1, PIXELS_AT_ONCE // math.prod(data.shape[1:]))
        self.run: Path | None = None
        self.summary: dict[str, Any] = {}

    @cached_property
    def critic(self) -> nn.Module:
        critic = UnitCritic(self._make_critic(), self._pixel_range)
        return critic.to(next(self.generator.parameters()).device).eval()

    def to(self, device: torch.device | str) -> Self:
        self.generator.to(device)
        if "critic" in vars(self):
            self.critic.to(device)
        return self

    def sample(self, count: int, seed: int = 0, label: int | str | None = None) -> Tensor:
        """`count` images, float32 in [0, 1], count×C×H×W. A larger count only adds to them.

        `label` is a class's name or number. Without it, a conditional model takes turns.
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
        random = rng(_whole("seed", seed, 0), Stream.SAMPLES)
        for start in range(0, count, self.at_once):
            shape = (min(self.at_once, count - start), self.latent_size)
            yield torch.from_numpy(random.standard_normal(shape, np.float32))

    def stream(self, count: int, seed: int, labels: Tensor | None) -> Iterator[Tensor]:
        """The images of `sample`, a few at a time."""
        return self.draw(self.latents(count, seed), labels)

    @torch.no_grad()
    def draw(self, batches: Iterable[Tensor], labels: Tensor | None) -> Iterator[Tensor]:
        """Images on the CPU for each batch of latents. `labels` are those of all batches."""
        weight, start = next(self.generator.parameters()), 0
        for latents in batches:
            end = start + len(latents)
            these = None if labels is None else labels[start:end].to(weight.device)
            yield self.generator(latents.to(weight), these).float().cpu()
            start = end


def _whole(name: str, value: SupportsIndex, least: int) -> int:
    with suppress(TypeError):
        if operator.index(value) >= least:
            return operator.index(value)
    raise UserError(f"the {name} must be a whole number of at least {least}, not {value!r}.")


def load_model(
    run: str | PathLike[str], *, trust: bool, device: str = "cpu", consent: str = "trust=True"
) -> Model:
    path = checkpoint.locate(Path(run))
    return model_of(checkpoint.read(path), path, trust=trust, consent=consent).to(device)


def model_of(
    saved: checkpoint.Checkpoint, path: Path, *, trust: bool, consent: str = "trust=True"
) -> Model:
    """On the CPU. Of the saved config this reads `model` alone, and only the keys that it knows."""
    config = schema.Model.model_validate(saved["config"]["model"], extra="ignore")
    data = checkpoint.data_info(saved)

    def network(role: str, state: str) -> nn.Module:
        if not trust:
            target = getattr(config, role)["_target_"]
            require_trust({f"model.{role}._target_": target}, path, consent)
        with torch.random.fork_rng(devices=[]):  # the caller's random numbers are not ours
            made = build_network(role, config, data)
        try:
            made.load_state_dict(saved[state])
        except RuntimeError as error:
            raise UserError(
                f"{path} does not fit the {role}'s class as it is now: {error}"
            ) from None
        return made

    generator = network("generator", "averaged_generator")
    return Model(generator, lambda: network("critic", "critic"), config, data)
