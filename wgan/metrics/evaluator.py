"""The evaluator: it scores a model against a data set, and real images in the same way."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from wgan.config.schema import PHOTO_CHANNELS, PUBLISHED_SETS, LogConfig
from wgan.data.dataset import Dataset
from wgan.data.levels import to_levels, to_unit
from wgan.data.mnist import SUBSET
from wgan.metrics import copying, formulas
from wgan.metrics.classifier import load_classifier
from wgan.metrics.pretrained import PretrainedFeatures, Unavailable
from wgan.metrics.sliced_wasserstein import SlicedWasserstein
from wgan.model import Model

__all__ = ["Evaluator", "Unavailable"]

Metrics = dict[str, float]

# These caps keep an evaluation short.
PATCH_SAMPLES = 1024
PRETRAINED_SAMPLES = 1000
NEIGHBOUR_SAMPLES = 5000  # the cost of precision and recall is quadratic
COPY_SAMPLES = 500  # each is compared with all training images
CHEAP_PAIRS = 10**6  # comparing this many samples × training images is quick
MIN_IMAGES = 2 * (formulas.NEIGHBOUR + 1)


class Evaluator:
    """Computes the quality metrics for any data.

    MNIST's classifier is quick, so it is used every time. The pretrained features for other data
    are slow and may need a download, so they are used only in a `final` evaluation.
    """

    def __init__(
        self, data: Dataset, log: LogConfig, conditional: bool, flip: bool, device: torch.device
    ) -> None:
        """`flip` says that the model was trained on mirror images too."""
        if len(data.images) < MIN_IMAGES:
            raise Unavailable(f"it takes at least {MIN_IMAGES} images")
        self.data, self.log, self.conditional, self.device = data, log, conditional, device
        self.flip = flip
        self.digits = data.info.source in ("mnist", SUBSET)
        # This metric chooses best.pt. It never uses the test images, which give the reported score.
        self.criterion = "frechet_distance_train" if self.digits else "sliced_wasserstein"
        self.are_photos = data.info.channels in PHOTO_CHANNELS
        self.missing: str | None = None  # why there are no metrics in pretrained features
        most = log.evaluate_samples if self.digits else min(log.evaluate_samples, PATCH_SAMPLES)
        affordable = max(100, log.evaluate_samples // 20, CHEAP_PAIRS // len(data.images))
        self.copy_count = min(affordable, COPY_SAMPLES, log.evaluate_samples)
        random = np.random.default_rng(0)
        order = random.permutation(len(data.images))
        self.test_order = random.permutation(0 if data.held_out is None else len(data.held_out))
        # Scoring as many training images as samples shows what a perfect generator would get.
        self.others, real_samples = np.array_split(order, 2)
        self.patch_count = min(most, PATCH_SAMPLES, len(real_samples))
        # A user's held-out images must not change even which images the criterion uses.
        if self.digits or data.info.source in PUBLISHED_SETS:
            self.others, real_samples = real_samples, order
        self.real_samples = real_samples[:most]
        self.count = len(self.real_samples)
        self.labels = self.labels_of(data.labels, self.real_samples)
        reference = self.images(self.others[: self.patch_count])
        self.dtype = reference.dtype
        self.patches = {"sliced_wasserstein": SlicedWasserstein(reference)}
        if data.held_out is not None and not self.digits:  # this one needs no features
            chosen = np.random.default_rng(0).permutation(len(data.held_out))[:PATCH_SAMPLES]
            test = torch.from_numpy(data.held_out[chosen])
            self.patches["sliced_wasserstein_test"] = SlicedWasserstein(test)

    @property
    def names(self) -> list[str]:
        """The names of the metrics for this data, starting with the one that chooses best.pt."""
        distances = ["frechet_distance_train", "frechet_distance", "sliced_wasserstein"]
        if not self.digits:
            in_features = [*distances[:2], "kernel_distance", "precision", "recall"]
            return [*self.curves, *(in_features if self.are_photos else [])]
        return [
            *distances,
            *("precision", "recall", "copy_share"),
            "confident_share",
            "rarest_share",
            *(["label_agreement"] if self.conditional else []),
        ]

    @property
    def curves(self) -> list[str]:
        """The names of the metrics that every evaluation has, and not only a final one."""
        return self.names if self.digits else [*self.patches, "copy_share"]

    def score(self, model: Model, final: bool = False) -> Metrics:
        """Return each metric, and as `NAME_real` its value for real images.

        If `final`, each distance also gets its standard error, `NAME_error`. The latents are the
        same every time.
        """
        found = self.metrics(self.samples(model), final)
        real = self._real_in_pixels | (
            self.features.real if "precision" in found and self.features else {}
        )
        return found | {f"{name}_real": real[name] for name in found if name in real}

    def samples(self, model: Model) -> Tensor:
        """Draw enough samples for every metric. On a small set, the copy check takes the most."""
        count = max(self.count, self.copy_count)
        labels = None if self.labels is None else self.labels[torch.arange(count) % self.count]
        batches = model.stream(count, 0, labels)
        return torch.cat([to_levels(batch, self.dtype) for batch in batches])

    def match(self, images: Tensor, own: np.ndarray | None = None) -> copying.Matches:
        """Find the nearest training images of the first `copy_count` of `images`."""
        samples = images[: self.copy_count]
        return copying.match(samples, self.data.images, self.flip, self.device, own)

    def metrics(self, images: Tensor, final: bool = False) -> Metrics:
        """Compute the metrics of images N×C×H×W that have the data's dtype."""
        found = self._patch_distances(images[: self.patch_count], final)
        found["copy_share"] = self.match(images).copy_share
        if (self.digits or final) and self.features:
            found |= self.features.metrics(images[: self.count], final)
        return found

    @cached_property
    def features(self) -> "_FeatureMetrics | None":
        try:
            if not self.are_photos:
                raise Unavailable(
                    f"those are for grey or colour, and not {self.data.info.channels} channels"
                )
            network = (
                load_classifier() if self.digits else PretrainedFeatures(self.log.feature_model)
            )
        except Unavailable as cause:
            self.missing = f"There are no metrics in pretrained features: {cause}."
            return None
        return _FeatureMetrics(network.to(self.device), self)

    @cached_property
    def _real_in_pixels(self) -> Metrics:
        found = self._patch_distances(self.images(self.real_samples[: self.patch_count]), False)
        if self.data.held_out is None:
            own = self.others[: self.copy_count]
            matches = self.match(self.images(own), own)
        else:
            unseen = self.data.held_out[self.test_order[: self.copy_count]]
            matches = self.match(torch.from_numpy(unseen))
        return found | {"copy_share": matches.copy_share}

    def _patch_distances(self, images: Tensor, final: bool) -> Metrics:
        found: Metrics = {}
        for name, patches in self.patches.items():
            found |= _distance(name, patches.distance, patches.features(images), final)
        return found

    def images(self, indices: np.ndarray) -> Tensor:
        return torch.from_numpy(self.data.images[indices])

    def labels_of(self, labels: np.ndarray | None, indices: np.ndarray) -> Tensor | None:
        return (
            torch.from_numpy(labels[indices]) if self.conditional and labels is not None else None
        )


class _FeatureMetrics:
    """The metrics in a network's features. `reference` is the test images, or half of the set."""

    def __init__(self, network: nn.Module, evaluator: Evaluator) -> None:
        self.network, self.evaluator, data = network, evaluator, evaluator.data
        most = evaluator.log.evaluate_samples
        self.most = most if evaluator.digits else min(most, PRETRAINED_SAMPLES)
        if data.held_out is None:
            reference, labels = evaluator.images(evaluator.others[: self.most]), None
        else:
            chosen = evaluator.test_order[: self.most]
            reference = torch.from_numpy(data.held_out[chosen])
            labels = evaluator.labels_of(data.held_out_labels, chosen)
        self.reference, logits = self._extract(reference)
        self.training, _ = self._extract(evaluator.images(evaluator.real_samples[: self.most]))

        self.real = self._against_reference(self.training, final=False)
        self.real["frechet_distance_train"] = self.real["frechet_distance"]
        # Use the reference here: the classifier knows the training images, and they are all copies.
        self.real |= {} if logits is None else formulas.class_metrics(logits, labels)

    def metrics(self, images: Tensor, final: bool) -> Metrics:
        features, logits = self._extract(images[: self.most])
        found = self._against_reference(features, final)
        to_training = partial(formulas.frechet_distance, self.training)
        found |= _distance("frechet_distance_train", to_training, features, final)
        if logits is not None:
            found |= formulas.class_metrics(logits, self.evaluator.labels)
        return found

    def _against_reference(self, features: Tensor, final: bool) -> Metrics:
        distances = {"frechet_distance": formulas.frechet_distance}
        if not self.evaluator.digits:
            distances["kernel_distance"] = formulas.kernel_distance
        found: Metrics = {}
        for name, distance in distances.items():
            found |= _distance(name, partial(distance, self.reference), features, final)
        count = min(len(features), len(self.reference), NEIGHBOUR_SAMPLES)
        precision, recall = formulas.precision_recall(features[:count], self.reference[:count])
        return found | {"precision": precision, "recall": recall}

    @torch.no_grad()
    def _extract(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        outputs = [
            self.network(to_unit(part).to(self.evaluator.device)) for part in images.split(100)
        ]
        features, logits = zip(*outputs, strict=True)
        return torch.cat(features).cpu(), None if logits[0] is None else torch.cat(logits).cpu()


def _distance(name: str, of: Callable[[Tensor], float], samples: Tensor, final: bool) -> Metrics:
    error = {f"{name}_error": formulas.standard_error(of, samples)} if final else {}
    return {name: of(samples)} | error
