"""The batch sampler: the random part of an iteration, as a function of (seed, iteration).

Everything is drawn for the global batch, on the CPU. So there is no sampler state to save, and
neither the device nor the device count changes the experiment.
"""

import numpy as np
import torch
from torch import Tensor

from wgan.config import Config
from wgan.core import augment
from wgan.data.batch import Batch
from wgan.data.dataset import Dataset
from wgan.system.seeding import Stream, rng


class BatchSampler:
    def __init__(
        self,
        config: Config,
        data: Dataset,
        device: torch.device,
        dtype: torch.dtype,
        *,
        keyed: bool = False,
        seeded: bool = False,
    ) -> None:
        """`keyed` adds `Batch.keys`, for dealt draws. `seeded` adds `Batch.seeds`, for slices."""
        self.config, self.device, self.dtype = config, device, dtype
        self.keyed, self.seeded = keyed, seeded
        self.labels = data.labels if config.model.conditional else None
        # Few of torch's operations take uint16, so 16 bits are held as int16.
        deep = data.images.dtype == np.uint16
        self.images = torch.from_numpy(data.images.view(np.int16) if deep else data.images)
        if _fits(self.images, device):
            self.images = self.images.to(device)
        self.epoch, self.order = -1, np.empty(0, np.int64)

    def for_critic(self, iteration: int, step: int) -> Batch:
        train = self.config.train
        source = rng(self.config.seed, Stream.CRITIC, iteration, step)
        indices = self._in_epochs((iteration * train.critic_steps + step) * train.batch_size)
        eps = self._floats(source.random((train.batch_size, 1, 1, 1), np.float32))
        return self._batch(source, self._latents(source), indices)._replace(eps=eps)

    def for_generator(self, iteration: int) -> Batch:
        source = rng(self.config.seed, Stream.GENERATOR, iteration)
        latents = self._latents(source)
        return self._batch(source, latents, source.integers(len(self.images), size=len(latents)))

    def _batch(self, source: np.random.Generator, latents: Tensor, indices: np.ndarray) -> Batch:
        """Assemble a batch. Add any new draw at the end, so that saved runs keep their numbers."""
        if self.images.device == self.device:
            images = self.images.index_select(0, self._send(indices))
        else:
            images = self._send(self.images.numpy()[indices])
        if images.dtype == torch.int16:
            images = (images.int() & 0xFFFF).to(self.dtype) / 257
        batch = Batch(images, latents)
        if self.labels is not None:
            batch = batch._replace(labels=self._send(self.labels[indices]))
        if self.config.train.augment:
            uniform = source.random((batch.size, augment.DRAWS), np.float32)
            batch = batch._replace(augmentation=self._floats(uniform))
        if self.keyed:
            batch = batch._replace(keys=self._send(source.integers(2**63, size=batch.size)))
        if self.seeded:
            batch = batch._replace(seeds=source.integers(2**63, size=batch.size))
        return batch

    def _in_epochs(self, start: int) -> np.ndarray:
        """Return a batch's image indices, from `start` in an endless chain of shuffled epochs."""
        end, count, parts = start + self.config.train.batch_size, len(self.images), []
        while start < end:
            epoch, offset = divmod(start, count)
            if epoch != self.epoch:
                self.epoch = epoch
                self.order = rng(self.config.seed, Stream.ORDER, epoch).permutation(count)
            parts.append(self.order[offset : offset + end - start])
            start += len(parts[-1])
        return np.concatenate(parts)

    def _latents(self, source: np.random.Generator) -> Tensor:
        shape = (self.config.train.batch_size, self.config.model.latent_size)
        return self._floats(source.standard_normal(shape, np.float32))

    def _floats(self, array: np.ndarray) -> Tensor:
        return self._send(array).to(self.dtype)

    def _send(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.device.type != "cuda":
            return tensor.to(self.device)
        # A copy from pageable memory may wait for the device.
        return tensor.pin_memory().to(self.device, non_blocking=True)


def _fits(images: Tensor, device: torch.device) -> bool:
    """Whether to keep the images on the device. Most of a GPU's memory is left to the networks."""
    if device.type == "cuda":
        return images.nbytes <= torch.cuda.mem_get_info(device)[0] // 4
    return device.type == "cpu" or images.nbytes <= 2**30
