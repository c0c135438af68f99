"""The layers of the shipped networks."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wgan.fast.convolution import upsampling_weight

GROUPS = 4
Size = int | tuple[int, int]


def norm_layer(norm: str, features: int, *, flat: bool = False) -> nn.Module:
    """Return the layer for a `norm` key. `flat` is for inputs N×features rather than N×C×H×W."""
    if norm == "group":
        return nn.LayerNorm(features) if flat else nn.GroupNorm(GROUPS, features)
    if norm == "batch":
        return nn.BatchNorm1d(features) if flat else nn.BatchNorm2d(features)
    return nn.Identity()


def rectifier(slope: float, inplace: bool = True) -> nn.Module:
    return nn.LeakyReLU(slope, inplace) if slope else nn.ReLU(inplace)


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module, skip: nn.Module | None = None) -> None:
        super().__init__()
        self.layers, self.skip = nn.Sequential(*layers), skip or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.skip(x) + self.layers(x)


class FlattenPixels(nn.Module):
    """Flattens N×C×H×W to N×(H·W·C), which needs no copy for channels-last activations."""

    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(1, 3).flatten(1)


class UnflattenPixels(nn.Module):
    """The inverse of `FlattenPixels`."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.size = height, width

    def forward(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (*self.size, -1)).movedim(3, 1)


class ScaledTranspose(nn.ConvTranspose2d):
    """A transposed convolution that learns `lr_multiplier` times as fast as a stock one.

    Its weight is stored that many times smaller than it is used, and an optimiser's step has a
    fixed size. The learning rate that suits a generator's dense layers is too low for its thin
    convolutions.
    """

    def __init__(self, *arguments: Any, lr_multiplier: float = 1.0) -> None:
        super().__init__(*arguments)
        self.weight.detach().mul_(1 / lr_multiplier)
        self.lr_multiplier = float(
            lr_multiplier
        )  # torch 2.11 cannot export an int times a weight to ONNX

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        weight = self.weight if self.lr_multiplier == 1 else self.lr_multiplier * self.weight
        geometry: Any = self.stride, self.padding, self.output_padding
        return F.conv_transpose2d(x, weight, self.bias, *geometry)


class SmoothTranspose(nn.ConvTranspose2d):
    """Doubles the side by repeating pixels and a 3×3 convolution, which leaves no checkerboard.

    It is computed as the equivalent 4×4 transposed convolution, in under half the multiplications.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3)

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        weight = F.avg_pool2d(self.weight, 2, stride=1, padding=1) * 2
        return F.conv_transpose2d(x, weight, self.bias, stride=2, padding=1)


class UpsampledConv(nn.Conv2d):
    """`nn.Upsample` by 2 followed by a 3×3 `nn.Conv2d`, with that convolution's weights.

    It is computed as the equivalent 4×4 transposed convolution, in under half the multiplications.
    """

    def forward(self, x: Tensor) -> Tensor:
        return F.conv_transpose2d(x, upsampling_weight(self.weight), self.bias, 2, 1)


class PooledConv(nn.Conv2d):
    """A 3×3 `nn.Conv2d`, and then the mean of each 2×2 pixels.

    On even sides it is computed as the equivalent 4×4 convolution with a stride.
    """

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2] % 2 or x.shape[3] % 2:
            return F.avg_pool2d(super().forward(x), 2, ceil_mode=True)
        weight = F.avg_pool2d(self.weight, 2, stride=1, padding=1)
        return F.conv2d(x, weight, self.bias, stride=2, padding=1)


class SaturatingSigmoid(nn.Module):
    """A sigmoid that reaches 0 and 1, as real pixels do.

    Otherwise a faint haze gives fakes away.
    """

    def __init__(self, overshoot: float = 0.1) -> None:
        super().__init__()
        self.overshoot = overshoot

    def forward(self, x: Tensor) -> Tensor:
        return F.hardtanh(x.sigmoid() * (1 + 2 * self.overshoot) - self.overshoot, 0, 1)


class Modes(nn.Module):
    """Appends a nearly one-hot code to a latent: which of some learned directions it points in.

    Digit classes are separate clusters. A generator that is smooth in its latent also has to draw
    the shapes between them, and the code lets it pass those quickly. That gives clearer digits at
    some cost in recall. `relative_length` is the code's length over the latent's. A longer code
    gives clearer digits, and fixes the frequency of each digit early in training.

    The true gradient of a very sharp code comes only from the few latents near a border. With
    `training_sharpness`, the backward pass uses the gradient of that softer code, to which the
    whole batch contributes. Each mode then also learns an offset that sets its frequency.
    """

    def __init__(
        self,
        latent_size: int,
        count: int,
        relative_length: float,
        sharpness: float = 8.0,
        training_sharpness: float | None = None,
    ) -> None:
        super().__init__()
        self.directions = nn.Parameter(torch.randn(count, latent_size))
        self.offsets = nn.Parameter(torch.zeros(count)) if training_sharpness else None
        self.gain = relative_length * math.sqrt(latent_size)
        self.sharpness, self.training_sharpness = sharpness, training_sharpness

    def forward(self, z: Tensor) -> Tensor:
        offsets = None if self.offsets is None else 2.0 * self.offsets  # they learn twice as fast
        closeness = F.linear(z, F.normalize(self.directions), offsets)
        code = (self.sharpness * closeness).softmax(1)
        if self.training_sharpness:
            # Zero the smallest values, because some CPUs multiply subnormal numbers very slowly.
            code = F.threshold(code, 1e-20, 0)
            if self.training and torch.is_grad_enabled():
                gentle = (self.training_sharpness * closeness).softmax(1)
                code = code.detach() + (gentle - gentle.detach())
        return torch.cat([z, self.gain * code], 1)


class Projection(nn.Module):
    """A score w·h + b + e(label)·h, linear in the features h (Miyato and Koyama, 2018)."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.shared = nn.Linear(features, 1)
        self.by_class = nn.Linear(features, classes, bias=False)

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        return self.shared(features) + self.by_class(features).gather(1, labels[:, None])
