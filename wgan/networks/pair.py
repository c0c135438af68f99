"""A generator and a critic, with the quickest correct way to ask each question of them."""

import torch
from torch import Tensor, nn

from wgan.networks.penalty_path import tuned_scores
from wgan.networks.projection import call

# Input gradients have a norm near 1, spread over many pixels and layers, and the smaller ones
# would underflow in float16. This leaves room for values up to 1000.
FP16_INNER_SCALE = 64.0


class Pair(nn.Module):
    """Results have the dtype of the input, so that costs are float32 under autocast too."""

    def __init__(
        self,
        generator: nn.Module,
        critic: nn.Module,
        pixel_range: tuple[float, float] = (0, 1),
        tuned: bool = False,
        inner_scale: float = 1.0,
    ) -> None:
        super().__init__()
        self.generator, self.critic = generator, critic
        self.pixel_range, self.tuned, self.inner_scale = pixel_range, tuned, inner_scale

    def to_pixels(self, images: Tensor, dtype: torch.dtype) -> Tensor:
        """uint8 images in the generator's range."""
        low, high = self.pixel_range
        pixels = images.to(dtype).div_(255 / (high - low))
        return pixels.add_(low) if low else pixels

    def generate(self, z: Tensor, y: Tensor | None) -> Tensor:
        return call(self.generator, z, y).to(z.dtype)

    def score(self, x: Tensor, y: Tensor | None) -> Tensor:
        """D(x), N values, to be differentiated with respect to x and not the critic's weights."""
        return self._scores(x, y, trains=False)

    def input_gradient(self, x: Tensor, y: Tensor | None) -> Tensor:
        """∇ₓD(x) for each sample, as a function of the critic's weights. No `.grad` is touched."""
        x = x.detach().requires_grad_()
        # A sum, and no `grad_outputs`: for those torch imports SymPy, which costs 30 MB.
        total = self.inner_scale * self.score(x, y).sum()
        (gradient,) = torch.autograd.grad(total, x, create_graph=True)
        return gradient if self.inner_scale == 1 else gradient / self.inner_scale

    def score_gap(self, real: Tensor, fake: Tensor, y: Tensor | None) -> Tensor:
        """D(real) − D(fake), N values."""
        if not self.tuned:
            return self._scores(real, y, trains=True) - self._scores(fake, y, trains=True)
        # A tuned critic cannot mix samples, so one pass serves both.
        labels = None if y is None else torch.cat([y, y])
        on_real, on_fake = self._scores(torch.cat([real, fake]), labels, trains=True).chunk(2)
        return on_real - on_fake

    def _scores(self, x: Tensor, y: Tensor | None, *, trains: bool) -> Tensor:
        if self.tuned:
            scores = tuned_scores(self.critic, x, y, trains=trains)
        else:  # somebody's forward may change x in place, or `view` it, which channels-last breaks
            scores = call(self.critic, x.clone(memory_format=torch.contiguous_format), y)
        return scores.flatten().to(x.dtype)
