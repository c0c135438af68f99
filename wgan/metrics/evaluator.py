"""Scores a model against a data set, and real images the same way."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from wgan.config.schema import Log
from wgan.data.dataset import Dataset
from wgan.data.mnist import SUBSET
from wgan.metrics import formulas
from wgan.metrics.classifier import load_classifier
from wgan.metrics.pretrained import PretrainedFeatures, Unavailable
from wgan.metrics.sliced_wasserstein import SlicedWasserstein
from wgan.model import Model

__all__ = ["Judge", "Unavailable"]

Figures = dict[str, float]

# Caps that keep an evaluation short. The last two figures cost the square of the count.
PATCH_SAMPLES = 1024
PRETRAINED_SAMPLES = 1000
NEIGHBOUR_SAMPLES = 5000
COPY_SAMPLES = 500
FEWEST = 2 * (formulas.NEIGHBOUR + 1)


class Judge:
    """One way to score any data. MNIST's classifier is quick, and looks every time. The pretrained
    features of other data are slow and may need a download, so they wait for `final`."""

    def __init__(self, data: Dataset, log: Log, conditional: bool, device: torch.device) -> None:
        if len(data.images) < FEWEST:
            raise Unavailable(f"it takes at least {FEWEST} images")
        self.data, self.log, self.conditional, self.device = data, log, conditional, device
        self.digits = data.info.source in ("mnist", SUBSET)
        # What best.pt goes by. Never a figure against test images, which give the reported score.
        self.criterion = "frechet_distance_train" if self.digits else "sliced_wasserstein"
        self.missing: str | None = None  # a sentence on why the pretrained figures are
        most = log.evaluate_samples if self.digits else min(log.evaluate_samples, PATCH_SAMPLES)
        self.random = np.random.default_rng(0)
        order = self.random.permutation(len(data.images))
        # As many training images as samples show what a perfect generator would score.
        self.others, stand_ins = np.array_split(order, 2)
        self.patch_count = min(most, PATCH_SAMPLES, len(stand_ins))
        if data.held_out is not None:
            self.others, stand_ins = stand_ins, order
        self.stand_ins = stand_ins[:most]
        self.count = len(self.stand_ins)
        self.labels = self.labels_of(data.labels, self.stand_ins)
        self.patches = SlicedWasserstein(self.images(self.others[: self.patch_count]))

    @property
    def names(self) -> list[str]:
        """Of the figures that it can give, the one that choices go by first."""
        distances = ["frechet_distance_train", "frechet_distance", "sliced_wasserstein"]
        shares = ["precision", "recall", "copy_share"]
        if not self.digits:
            return [distances[2], *distances[:2], "kernel_distance", *shares]
        return [
            *distances,
            *shares,
            "confident_share",
            "rarest_share",
            *(["label_agreement"] if self.conditional else []),
        ]

    def score(self, model: Model, final: bool = False) -> Figures:
        """Each figure with `NAME_real` beside it, and if `final` each distance's `NAME_error`.

        The latents are the same every time.
        """
        samples = model.stream(self.count, 0, self.labels)
        images = torch.cat([(batch * 255).round().byte() for batch in samples])
        found = self.figures(images, final)
        real = self._real_patches | (
            self.features.real if "precision" in found and self.features else {}
        )
        return found | {f"{name}_real": real[name] for name in found if name in real}

    def figures(self, images: Tensor, final: bool = False) -> Figures:
        """For uint8 images, N×C×H×W."""
        patches = self.patches.features(images[: self.patch_count])
        found = _distance("sliced_wasserstein", self.patches.distance, patches, final)
        if (self.digits or final) and self.features:
            found |= self.features.figures(images, final)
        return found

    @cached_property
    def features(self) -> "_InFeatures | None":
        try:
            network = (
                load_classifier() if self.digits else PretrainedFeatures(self.log.feature_model)
            )
        except Unavailable as cause:
            self.missing = f"There are no figures in pretrained features: {cause}."
            return None
        return _InFeatures(network.to(self.device), self)

    @cached_property
    def _real_patches(self) -> Figures:
        images = self.images(self.stand_ins[: self.patch_count])
        return {"sliced_wasserstein": self.patches.distance(self.patches.features(images))}

    def images(self, indices: np.ndarray) -> Tensor:
        return torch.from_numpy(self.data.images[indices])

    def labels_of(self, labels: np.ndarray | None, indices: np.ndarray) -> Tensor | None:
        return (
            torch.from_numpy(labels[indices]) if self.conditional and labels is not None else None
        )


class _InFeatures:
    """Samples are compared with `reference`: the test images, or else half of the set."""

    def __init__(self, network: nn.Module, judge: Judge) -> None:
        self.network, self.judge, data = network, judge, judge.data
        most = judge.log.evaluate_samples
        self.most = most if judge.digits else min(most, PRETRAINED_SAMPLES)
        self.copies = min(COPY_SAMPLES, max(100, most // 20))  # each is held against all images
        own, labels = judge.others[: self.most], None
        if data.held_out is None:
            reference = judge.images(own)
        else:
            chosen = judge.random.permutation(len(data.held_out))[: self.most]
            reference = torch.from_numpy(data.held_out[chosen])
            labels = judge.labels_of(data.held_out_labels, chosen)
        self.reference, logits = self._look(reference)
        self.training, _ = self._look(judge.images(judge.stand_ins[: self.most]))

        self.real = self._against_reference(self.training, final=False)
        self.real["frechet_distance_train"] = self.real["frechet_distance"]
        # Training images would flatter the classifier, and are copies by definition.
        self.real |= {} if logits is None else formulas.class_figures(logits, labels)
        itself = own[: self.copies] if data.held_out is None else None
        self.real["copy_share"] = formulas.copy_share(reference[: self.copies], data.images, itself)

    def figures(self, images: Tensor, final: bool) -> Figures:
        features, logits = self._look(images[: self.most])
        found = self._against_reference(features, final)
        to_training = partial(formulas.frechet_distance, self.training)
        found |= _distance("frechet_distance_train", to_training, features, final)
        found |= {} if logits is None else formulas.class_figures(logits, self.judge.labels)
        copies = formulas.copy_share(images[: self.copies], self.judge.data.images)
        return found | {"copy_share": copies}

    def _against_reference(self, features: Tensor, final: bool) -> Figures:
        distances = {"frechet_distance": formulas.frechet_distance}
        if not self.judge.digits:
            distances["kernel_distance"] = formulas.kernel_distance
        found: Figures = {}
        for name, distance in distances.items():
            found |= _distance(name, partial(distance, self.reference), features, final)
        count = min(len(features), len(self.reference), NEIGHBOUR_SAMPLES)
        precision, recall = formulas.precision_recall(features[:count], self.reference[:count])
        return found | {"precision": precision, "recall": recall}

    @torch.no_grad()
    def _look(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        outputs = [self.network(part.to(self.judge.device) / 255) for part in images.split(100)]
        features, logits = zip(*outputs, strict=True)
        return torch.cat(features).cpu(), None if logits[0] is None else torch.cat(logits).cpu()


def _distance(name: str, of: Callable[[Tensor], float], samples: Tensor, final: bool) -> Figures:
    error = {f"{name}_error": formulas.standard_error(of, samples)} if final else {}
    return {name: of(samples)} | error
