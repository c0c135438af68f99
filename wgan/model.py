"""A trained generator, ready to draw images."""

import operator
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import SupportsIndex

import numpy as np
import torch
from torch import Tensor, nn

from wgan import checkpoint
from wgan.config import Config, parse
from wgan.data import DataInfo
from wgan.data.draws import Stream, rng
from wgan.errors import UserError
from wgan.networks.build import build_network, require_trust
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


class Model:
    """Public: `sample` and `classes`."""

    def __init__(self, generator: nn.Module, config: Config, data: DataInfo) -> None:
        self.network = UnitPixels(generator, config.model.pixel_range).eval()
        self.config, self.data = config, data
        self.classes = tuple(data.classes) if config.model.conditional else ()
        self.at_once = max(1, PIXELS_AT_ONCE // data.size**2)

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
            shape = (min(self.at_once, count - start), self.config.model.latent_size)
            yield torch.from_numpy(random.standard_normal(shape, np.float32))

    def stream(self, count: int, seed: int, labels: Tensor | None) -> Iterator[Tensor]:
        """The images of `sample`, a few at a time."""
        return self.draw(self.latents(count, seed), labels)

    @torch.no_grad()
    def draw(self, batches: Iterable[Tensor], labels: Tensor | None) -> Iterator[Tensor]:
        """Images on the CPU for each batch of latents. `labels` are those of all batches."""
        weight, start = next(self.network.parameters()), 0
        for latents in batches:
            end = start + len(latents)
            these = None if labels is None else labels[start:end].to(weight.device)
            yield self.network(latents.to(weight), these).float().cpu()
            start = end


def _whole(name: str, value: SupportsIndex, least: int) -> int:
    with suppress(TypeError):
        if operator.index(value) >= least:
            return operator.index(value)
    raise UserError(f"the {name} must be a whole number of at least {least}, not {value!r}.")


def open_model(run: str | PathLike[str], trust: bool, consent: str = "trust=True") -> Model:
    path = checkpoint.locate(Path(run))
    saved = checkpoint.read(path)
    if not trust:
        target = saved["config"]["model"]["generator"]["_target_"]
        require_trust({"model.generator._target_": target}, path, consent)
    return model_of(saved, path)


def model_of(saved: checkpoint.Checkpoint, path: Path) -> Model:
    """This imports the generator's class, so the caller needs the user's consent to it."""
    config, data = parse(saved["config"]), checkpoint.data_info(saved)
    with torch.random.fork_rng(devices=[]):  # the caller's random numbers are not ours to use up
        generator = build_network("generator", config.model, data)
    try:
        generator.load_state_dict(saved["averaged_generator"])
    except RuntimeError as error:
        raise UserError(
            f"{path} does not fit the generator's class as it is now: {error}"
        ) from None
    return Model(generator.requires_grad_(False), config, data)
