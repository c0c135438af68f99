"""Train the classifier that scores MNIST samples: python scripts/train_classifier.py MNIST_FOLDER

New weights change every quality figure, so scores from before and after do not compare.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from wgan.data.mnist import SETS, read_set
from wgan.metrics.classifier import WEIGHTS, DigitClassifier

EPOCHS = 6
BATCH = 120
NON_DIGITS = 12


def jitter(images: Tensor) -> Tensor:
    """A small random shift, shear and zoom of each image."""
    noise = torch.rand(len(images), 2, 3) * 2 - 1
    theta = torch.eye(2, 3) + 0.1 * noise
    grid = F.affine_grid(theta, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, align_corners=False)


def non_digits() -> Tensor:
    """Noise of any grain, brightness and contrast. Without it, noise is called an 8 for certain."""
    grain = int(torch.randint(4, 57, ()).clamp(max=28))
    brightness, contrast = torch.rand(2, NON_DIGITS, 1, 1, 1)
    noise = F.interpolate(torch.randn(NON_DIGITS, 1, grain, grain), 28, mode="bilinear")
    return (0.7 * brightness + contrast * noise).clamp(0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("--out", type=Path, default=WEIGHTS)
    args = parser.parse_args()
    images, labels, test_images, test_labels = map(
        torch.from_numpy, read_set(SETS["mnist"], args.mnist)
    )

    torch.manual_seed(0)
    model = DigitClassifier().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.01)
    steps = EPOCHS * len(images) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            _, logits = model(torch.cat([jitter(images[batch, None] / 255), non_digits()]))
            unsure = torch.full((NON_DIGITS, 10), 0.1)
            targets = torch.cat([F.one_hot(labels[batch].long(), 10), unsure])
            optimizer.zero_grad()
            F.cross_entropy(logits, targets).backward()
            optimizer.step()
            schedule.step()

    model.eval()
    with torch.no_grad():
        logits = torch.cat([model(part[:, None] / 255)[1] for part in test_images.split(500)])
    print(f"test accuracy: {(logits.argmax(1) == test_labels).float().mean():.2%}")
    torch.save(model.state_dict(), args.out)


if __name__ == "__main__":
    main()
