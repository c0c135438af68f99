"""Do the scores hold with other judges? python -m benchmarks.other_classifiers RUN...

Recipes are tuned on the shipped classifier's figures. This trains three others on the first run's
MNIST, and scores each run's samples with them, against what real digits score.
"""

import argparse
import math
import sys
from pathlib import Path
from statistics import mean

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.images import require_all_of_mnist, trained_on
from wgan.errors import UserError
from wgan.model import open_model
from wgan.quality.figures import class_figures, frechet_distance

DRAWS, COUNT = 10, 10_000
EPOCHS, BATCH = 6, 128


def pooled(inputs: int, outputs: int, kernel: int, padding: int = 0) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, padding=padding), nn.ReLU(), nn.MaxPool2d(2)]


def dense(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs), nn.ReLU()]


def classifiers() -> dict[str, nn.Sequential]:
    """The features are what the last layer takes."""
    lenet = [*pooled(1, 6, 5, 2), *pooled(6, 16, 5), nn.Flatten(), *dense(400, 120)]
    wider = [*pooled(1, 16, 3), *pooled(16, 32, 3), nn.Flatten(), nn.Dropout(0.25)]
    plain = [nn.Flatten(), *dense(784, 512), nn.Dropout(0.2)]
    return {
        "LeNet-5": nn.Sequential(*lenet, *dense(120, 84), nn.Linear(84, 10)),
        "3×3 convolutions": nn.Sequential(*wider, *dense(800, 128), nn.Linear(128, 10)),
        "dense layers": nn.Sequential(*plain, *dense(512, 128), nn.Linear(128, 10)),
    }


def fit(network: nn.Sequential, images: Tensor, labels: Tensor) -> None:
    optimizer = torch.optim.Adam(network.parameters())
    steps = EPOCHS * math.ceil(len(images) / BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            F.cross_entropy(network(images[batch] / 255), labels[batch]).backward()
            optimizer.step()
            schedule.step()
    network.eval().requires_grad_(False)


def features(network: nn.Sequential, images: Tensor) -> Tensor:
    return torch.cat([network[:-1](part / 255) for part in images.split(500)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="a run on all of MNIST")
    models = {run: open_model(run, trust=False) for run in parser.parse_args().runs}
    for run, model in models.items():
        require_all_of_mnist(model.data, f"Give another run than {run}.")
    first = next(iter(models))
    data = trained_on(models[first], first)
    arrays = data.images, data.labels, data.held_out, data.held_out_labels
    images, labels, test, test_labels = map(torch.tensor, arrays)
    samples = {run: (m.sample(DRAWS * COUNT) * 255).round().byte() for run, m in models.items()}

    torch.manual_seed(0)
    print(f"| classifier | run | distance, {DRAWS} draws | confident share | rarest digit |")
    print("| --- | --- | --- | --- | --- |")
    for name, network in classifiers().items():
        fit(network, images, labels)
        known, unseen = features(network, images), features(network, test)
        real = class_figures(network[-1](unseen), test_labels)
        draws = (known[torch.randperm(len(known))[:COUNT]] for _ in range(DRAWS))
        real_distance = mean(frechet_distance(draw, unseen) for draw in draws)
        for run, drawn in samples.items():
            seen = features(network, drawn)
            distance = mean(frechet_distance(draw, unseen) for draw in seen.split(COUNT))
            found = class_figures(network[-1](seen), None)
            print(
                f"| {name}, {real['label_agreement']:.1%} right | {run} | "
                f"{distance / real_distance:.2f}× real | "
                f"{found['confident_share'] / real['confident_share']:.3f}× real | "
                f"{found['rarest_share']:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"Error: {error}")
