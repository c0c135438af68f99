"""The small MNIST classifier whose features and predictions score generated digits."""

from pathlib import Path

import torch
from torch import Tensor, nn

WEIGHTS = Path(__file__).parent.parent / "assets" / "mnist_classifier.pt"


class DigitClassifier(nn.Module):
    """Images N×1×28×28 in [0, 1] to features N×64 and logits N×10."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_block(1, 16, stride=1),
            *_block(16, 32, stride=2),
            *_block(32, 64, stride=2),
            nn.Flatten(),
            nn.Dropout(0.2),
            nn.Linear(64 * 7 * 7, 64),
        )
        self.head = nn.Linear(64, 10)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        # The features come before the ReLU, which would zero those of an image that is no digit.
        features = self.body(images)
        return features, self.head(features.relu())


def _block(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, 3 if stride == 1 else 4, stride, 1, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def load_classifier() -> DigitClassifier:
    """Load the shipped classifier.

    It is built on the meta device, so it draws no random numbers.
    """
    with torch.device("meta"):
        classifier = DigitClassifier()
    classifier.load_state_dict(torch.load(WEIGHTS, weights_only=True), assign=True)
    return classifier.eval().requires_grad_(False)
