"""Scores a model against a data set, and real images the same way."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from wgan.config.schema import Log
from wgan.data import DataInfo, Dataset
from wgan.data.published import SUBSET
from wgan.model import Model
from wgan.quality import figures
from wgan.quality.classifier import load_classifier
from wgan.quality.pretrained import PretrainedFeatures, Unavailable

__all__ = ["Judge", "Unavailable", "scored_during_training"]

# Caps that keep an evaluation short. The last two figures cost the square of the count.
PRETRAINED_SAMPLES = 1000
NEIGHBOUR_SAMPLES = 5000
COPY_SAMPLES = 500
FEWEST = 2 * (figures.NEIGHBOUR + 1)


def scored_during_training(data: DataInfo) -> bool:
    """The shipped classifier is quick, and knows MNIST only. Other data is scored at the end."""
    return data.source in ("mnist", SUBSET)


class Judge:
    """Samples are compared with `reference`: the test set, or else half of the images. As many
    training images, none of them in `reference`, show what a perfect generator would score."""

    def __init__(self, data: Dataset, log: Log, conditional: bool, device: torch.device) -> None:
        if len(data.images) < FEWEST:
            raise Unavailable(f"it takes at least {FEWEST} images")
        digits = scored_during_training(data.info)
        network: nn.Module = load_classifier() if digits else PretrainedFeatures(log.feature_model)
        self.network, self.device, self.data = network.to(device), device, data
        most = log.evaluate_samples if digits else min(log.evaluate_samples, PRETRAINED_SAMPLES)

        random = np.random.default_rng(0)
        order = random.permutation(len(data.images))
        self.own: np.ndarray | None = None
        self.reference_labels = None
        if data.held_out is None:
            self.own, order = (half[:most] for half in np.array_split(order, 2))
            self.reference = torch.from_numpy(data.images[self.own])
        else:
            order, chosen = order[:most], random.permutation(len(data.held_out))[:most]
            self.reference = torch.from_numpy(data.held_out[chosen])
            if conditional and data.held_out_labels is not None:
                self.reference_labels = torch.from_numpy(data.held_out_labels[chosen])
        self.real = torch.from_numpy(data.images[order])
        labels = data.labels if conditional else None
        self.labels = None if labels is None else torch.from_numpy(labels[order])
        self.reference_features, self.reference_logits = self._look(self.reference)

    def score(self, model: Model, seed: int = 0) -> dict[str, float]:
        """Each figure, and beside it `NAME_real`. A seed's latents are the same every time."""
        samples = model.stream(len(self.real), seed, self.labels)
        fake = self.figures(torch.cat([(batch * 255).round().byte() for batch in samples]))
        return {
            key: value
            for name in fake
            for key, value in ((name, fake[name]), (f"{name}_real", self.real_figures[name]))
        }

    def figures(self, images: Tensor) -> dict[str, float]:
        """For uint8 images, N×C×H×W."""
        copies = figures.copy_share(images[:COPY_SAMPLES], self.data.images)
        return self._in_features(images) | {"copy_share": copies}

    @cached_property
    def real_figures(self) -> dict[str, float]:
        """Training images would flatter the classifier and are copies by definition, so those
        figures come from the reference images."""
        real = self._in_features(self.real)
        if self.reference_logits is not None:
            real |= figures.class_figures(self.reference_logits, self.reference_labels)
        own = None if self.own is None else self.own[:COPY_SAMPLES]
        copies = figures.copy_share(self.reference[:COPY_SAMPLES], self.data.images, own)
        return real | {"copy_share": copies}

    def _in_features(self, images: Tensor) -> dict[str, float]:
        features, logits = self._look(images)
        count = min(len(features), len(self.reference), NEIGHBOUR_SAMPLES)
        precision, recall = figures.precision_recall(
            features[:count], self.reference_features[:count]
        )
        return {
            "frechet_distance": figures.frechet_distance(features, self.reference_features),
            "precision": precision,
            "recall": recall,
        } | ({} if logits is None else figures.class_figures(logits, self.labels))

    @torch.no_grad()
    def _look(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        outputs = [self.network(part.to(self.device) / 255) for part in images.split(100)]
        features, logits = zip(*outputs, strict=True)
        return torch.cat(features).cpu(), None if logits[0] is None else torch.cat(logits).cpu()
