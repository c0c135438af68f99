"""The pictures of a run: the same latents over time, real images, and where the critic looks."""

import numpy as np
import torch
from torch import Tensor

from wgan.data import Dataset
from wgan.model import Model
from wgan.networks import Pair
from wgan.networks.copies import copy_of
from wgan.pictures import grid

COLUMNS = 10
ROWS = 10


class Views:
    def __init__(self, model: Model, networks: Pair, data: Dataset) -> None:
        self.model, self.networks = model, networks
        self.rows = len(model.classes) or ROWS
        self.count = self.rows * COLUMNS
        self.labels = model.labels(self.count, None)
        self.real_images = torch.from_numpy(data.images[self._examples(data)])

    def real(self) -> np.ndarray:
        return grid([self.real_images], self.count, self.rows)

    def samples(self) -> np.ndarray:
        return grid(self.model.stream(self.count, 0, self.labels), self.count, self.rows)

    def critic_gradient(self) -> np.ndarray:
        """Real and generated images, each above the critic's gradient at it; grey is 0."""
        networks = copy_of(self.networks).eval()  # so that looking changes nothing
        assert isinstance(networks, Pair)
        weight = next(networks.parameters())
        labels = None if self.labels is None else self.labels[:COLUMNS].to(weight.device)
        fake = (self.model.sample(COLUMNS) * 255).round().byte()
        rows: list[Tensor] = []
        for images in self.real_images[:COLUMNS], fake:
            pixels = networks.to_pixels(images.to(weight.device), weight.dtype)
            gradient = networks.input_gradient(pixels, labels).detach().float().cpu()
            largest = gradient.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-30)
            rows += [images / 255, 0.5 + gradient / largest / 2]
        return grid([torch.stack(rows, 1).flatten(0, 1)], len(rows) * COLUMNS, len(rows))

    def _examples(self, data: Dataset) -> np.ndarray:
        """Indices from all over the set, with the classes taking turns if there are any."""
        order = np.random.default_rng(0).permutation(len(data.images))
        if self.labels is None or data.labels is None:
            return np.resize(order, self.count)
        by_class = [np.resize(order[data.labels[order] == i], COLUMNS) for i in range(self.rows)]
        return np.stack(by_class, 1).flatten()
