"""An auxiliary classifier (Odena et al., 2017): the critic guesses the labels, and is not told.

python train.py model.conditional=true model.critic._target_=examples.classifier.Critic \\
    loss._target_=examples.classifier.WithClassifier
"""

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from wgan import losses


class Critic(nn.Module):
    """Images to scores N×1, and logits N×classes."""

    def __init__(self, channels: int, size: int, classes: int, width: int = 32) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(channels, width, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(width, 2 * width, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Flatten(),
        )
        features = 2 * width * (size // 4) ** 2
        self.score, self.guess = nn.Linear(features, 1), nn.Linear(features, classes)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body(x)
        return self.score(features), self.guess(features)


class WithClassifier(losses.GradientPenalty):
    """The critic learns the classes from real images, and the generator to be classed rightly."""

    def critic(
        self, D: losses.Critic, real: Tensor, fake: Tensor, eps: Tensor, labels: Tensor
    ) -> losses.Terms:
        terms = super().critic(D, real, fake, eps)
        wrong = cross_entropy(D.outputs(real)[1], labels, reduction="none")
        return terms | {"cost": terms["cost"] + wrong, "classifier": wrong}

    def generator(
        self, D: losses.Critic, real: Tensor, fake: Tensor, labels: Tensor
    ) -> losses.Terms:
        scores, logits = D.outputs(fake)
        wrong = cross_entropy(logits, labels, reduction="none")
        return {"cost": wrong - scores[:, 0], "classifier": wrong}
