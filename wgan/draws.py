"""The random part of an iteration, as a function of (seed, iteration).

Everything is drawn for the global batch, on the CPU. So no sampler or generator state exists to
be saved, and neither the device nor the device count changes the experiment.
"""

from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from wgan.config import Config
from wgan.data.dataset import Dataset

Batch = tuple[Tensor, ...]


class Stream(IntEnum):
    """The numbers are part of every saved run: add new ones, and change none."""

    WEIGHTS = 0
    ORDER = 1
    CRITIC = 2
    GENERATOR = 3
    LAYERS = 4
    SAMPLES = 5


def rng(seed: int, stream: Stream, *position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *position)))


class Draws:
    def __init__(self, config: Config, data: Dataset, device: torch.device, dtype: torch.dtype):
        self.config, self.device, self.dtype = config, device, dtype
        self.labels = data.labels if config.model.conditional else None
        self.images = torch.from_numpy(data.images)
        if _fits(self.images, device):
            self.images = self.images.to(device)
        self.epoch, self.order = -1, np.empty(0, np.int64)

    def for_critic(self, iteration: int, step: int) -> Batch:
        """Real images (uint8, B×C×H×W), latents (B×L), mixing weights (B×1×1×1), any labels."""
        train = self.config.train
        random = rng(self.config.seed, Stream.CRITIC, iteration, step)
        indices = self._indices((iteration * train.critic_steps + step) * train.batch_size)
        mixing = random.random((train.batch_size, 1, 1, 1), np.float32)
        latents = self._latents(random)
        return self._real(indices), latents, self._send(mixing).to(self.dtype), *self._of(indices)

    def for_generator(self, iteration: int) -> Batch:
        """Latents (B×L), and labels as frequent as in the data if the model is conditional."""
        random = rng(self.config.seed, Stream.GENERATOR, iteration)
        latents = self._latents(random)
        return latents, *self._of(random.integers(len(self.images), size=len(latents)))

    def seed_layers(self, iteration: int, rank: int) -> None:
        """Layers such as dropout draw for themselves. This lets a resume repeat their draws."""
        seed = int(rng(self.config.seed, Stream.LAYERS, iteration, rank).integers(2**63))
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)

    def _indices(self, start: int) -> np.ndarray:
        """A batch out of an endless chain of shuffled epochs."""
        end, parts = start + self.config.train.batch_size, []
        while start < end:
            epoch, offset = divmod(start, len(self.images))
            if epoch != self.epoch:
                self.epoch = epoch
                self.order = rng(self.config.seed, Stream.ORDER, epoch).permutation(
                    len(self.images)
                )
            parts.append(self.order[offset : offset + end - start])
            start += len(parts[-1])
        return np.concatenate(parts)

    def _latents(self, random: np.random.Generator) -> Tensor:
        shape = (self.config.train.batch_size, self.config.model.latent_size)
        return self._send(random.standard_normal(shape, np.float32)).to(self.dtype)

    def _real(self, indices: np.ndarray) -> Tensor:
        if self.images.device == self.device:
            return self.images.index_select(0, self._send(indices))
        return self._send(self.images.numpy()[indices])

    def _of(self, indices: np.ndarray) -> Batch:
        return () if self.labels is None else (self._send(self.labels[indices]),)

    def _send(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":
            tensor = tensor.pin_memory()  # a copy from pageable memory may wait for the device
        return tensor.to(self.device, non_blocking=True)


def _fits(images: Tensor, device: torch.device) -> bool:
    """Leave most of a GPU to the networks; a larger set stays in its memory map."""
    return device.type != "cuda" or images.nbytes <= torch.cuda.mem_get_info(device)[0] // 4
