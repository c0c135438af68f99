"""A run's pictures: samples of fixed latents, real images, and the critic's input gradient."""

import math

import numpy as np
import torch
from torch import Tensor

from wgan.data.dataset import Dataset
from wgan.data.levels import to_unit
from wgan.model import Model
from wgan.run.pictures import grid, panel_counts

COLUMNS = 10
ROWS = 10
MAX_ROWS = 20  # a model with more classes shows the first ones
MAX_SIDE = 1400  # roughly the most pixels along a grid's side


class Previews:
    def __init__(self, model: Model, data: Dataset) -> None:
        channels, height, width = data.info.shape
        down, across = panel_counts(channels)
        height, width = down * height, across * width
        self.rows = min(len(model.classes) or ROWS, MAX_ROWS, math.ceil(MAX_SIDE / height))
        self.columns = min(COLUMNS, math.ceil(MAX_SIDE / width))
        self.count = self.rows * self.columns
        self.labels = torch.arange(self.count) % self.rows if model.classes else None
        self.real_images = to_unit(torch.from_numpy(data.images[self._examples(data)]))

    def real(self) -> np.ndarray:
        return grid([self.real_images], self.count, self.rows)

    def samples(self, model: Model) -> np.ndarray:
        return grid(model.stream(self.count, 0, self.labels), self.count, self.rows)

    def critic_gradient(self, model: Model) -> np.ndarray:
        """Draw real and generated images, each above the critic's gradient there. Grey is 0."""
        labels = None if self.labels is None else self.labels[: self.columns]
        fake = torch.cat(list(model.stream(self.columns, 0, labels)))
        rows: list[Tensor] = []
        for images in self.real_images[: self.columns], fake:
            gradient = model.critic_gradient(images, labels)
            largest = gradient.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-30)
            rows += [images, 0.5 + gradient / largest / 2]
        return grid([torch.stack(rows, 1).flatten(0, 1)], len(rows) * self.columns, len(rows))

    def _examples(self, data: Dataset) -> np.ndarray:
        """Choose images from all over the set, cycling through the classes if there are any."""
        order = np.random.default_rng(0).permutation(len(data.images))
        if self.labels is None or data.labels is None:
            return np.resize(order, self.count)
        by_class = [
            np.resize(order[data.labels[order] == i], self.columns) for i in range(self.rows)
        ]
        return np.stack(by_class, 1).flatten()
