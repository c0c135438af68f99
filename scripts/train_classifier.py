"""Train the classifier that scores MNIST samples: python scripts/train_classifier.py MNIST_FOLDER

New weights change every quality figure, so scores from before and after do not compare.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from wgan.data.idx import SETS, read_set
from wgan.quality.classifier import WEIGHTS, DigitClassifier

EPOCHS = 6
BATCH = 120


def jitter(images: Tensor) -> Tensor:
    """A small random shift, shear and zoom of each image."""
    noise = torch.rand(len(images), 2, 3) * 2 - 1
    theta = torch.eye(2, 3) + 0.1 * noise
    grid = F.affine_grid(theta, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, align_corners=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("--out", type=Path, default=WEIGHTS)
    args = parser.parse_args()
    images, labels, test_images, test_labels = map(
        torch.from_numpy, read_set(SETS["mnist"], args.mnist)
    )

    torch.manual_seed(0)
    model = DigitClassifier()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.01)
    steps = EPOCHS * len(images) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            _, logits = model(jitter(images[batch, None] / 255))
            optimizer.zero_grad()
            F.cross_entropy(logits, labels[batch].long()).backward()
            optimizer.step()
            schedule.step()

    model.eval()
    with torch.no_grad():
        logits = torch.cat([model(part[:, None] / 255)[1] for part in test_images.split(500)])
    print(f"test accuracy: {(logits.argmax(1) == test_labels).float().mean():.2%}")
    torch.save(model.state_dict(), args.out)


if __name__ == "__main__":
    main()
