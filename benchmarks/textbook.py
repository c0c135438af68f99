"""WGAN-GP as it is usually written: stock layers, three critic passes, stock Adam.

It wastes nothing that a careful author would not notice: the data is on the device, fakes for the
critic have no graph, the critic is frozen for the generator's update, and nothing is logged.
It keeps torch's defaults, so on a GPU its convolutions use TF32 and need not be deterministic.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from wgan.config import Config
from wgan.core.build import build_networks
from wgan.data.dataset import Dataset
from wgan.networks.layers import (
    FlattenPixels,
    PooledConv,
    ScaledTranspose,
    UnflattenPixels,
    UpsampledConv,
)


def stock(layer: nn.Module) -> nn.Module:
    """Return the same network in torch's own classes, which flatten in another order."""
    if isinstance(layer, ScaledTranspose):
        layer.weight.detach().mul_(layer.lr_multiplier)
        layer.__class__ = nn.ConvTranspose2d  # type: ignore[assignment]
    elif isinstance(layer, UpsampledConv):
        layer.__class__ = nn.Conv2d  # type: ignore[assignment]
        return nn.Sequential(nn.Upsample(scale_factor=2), layer)
    elif isinstance(layer, PooledConv):
        layer.__class__ = nn.Conv2d  # type: ignore[assignment]
        return nn.Sequential(layer, nn.AvgPool2d(2, ceil_mode=True))
    elif isinstance(layer, FlattenPixels):
        return nn.Flatten()
    elif isinstance(layer, UnflattenPixels):
        return nn.Unflatten(1, (-1, *layer.size))
    for name, child in layer.named_children():
        setattr(layer, name, stock(child))
    return layer


def captured(step: Callable[[], object]) -> Callable[[], None]:
    """Capture `step` as one CUDA graph, and return the call that replays it."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return graph.replay


class Textbook:
    def __init__(
        self, config: Config, data: Dataset, device: torch.device, capturable: bool = False
    ) -> None:
        self.config, self.device = config, device
        self.images = torch.from_numpy(data.images).to(device)
        networks = build_networks(config, data.info)
        self.generator = stock(networks.generator.network).to(device)
        self.critic = stock(networks.critic.network).to(device)
        train = config.train
        self.for_generator, self.for_critic = (
            torch.optim.Adam(network.parameters(), train.lr, train.betas, capturable=capturable)
            for network in (self.generator, self.critic)
        )

    def step(self) -> None:
        for _ in range(self.config.train.critic_steps):
            self.critic_step()
        self.update_generator(self.latents())

    def critic_step(self) -> None:
        batch, (low, high) = self.config.train.batch_size, self.config.model.pixel_range
        real = self.images[torch.randint(len(self.images), (batch,), device=self.device)] / 255
        eps = torch.rand(batch, 1, 1, 1, device=self.device)
        self.update_critic(real * (high - low) + low if low else real, self.latents(), eps)

    def latents(self) -> Tensor:
        shape = (self.config.train.batch_size, self.config.model.latent_size)
        return torch.randn(shape, device=self.device)

    def update_critic(self, real: Tensor, z: Tensor, eps: Tensor) -> None:
        with torch.no_grad():
            fake = self.generator(z)
        mixed = (eps * real + (1 - eps) * fake).requires_grad_()
        (gradient,) = torch.autograd.grad(self.critic(mixed).sum(), mixed, create_graph=True)
        penalty = ((gradient.flatten(1).norm(dim=1) - 1) ** 2).mean()
        cost = self.critic(fake).mean() - self.critic(real).mean()
        self.for_critic.zero_grad()
        (cost + (self.config.loss.penalty_weight or 0) * penalty).backward()
        self.for_critic.step()

    def update_generator(self, z: Tensor) -> None:
        self.critic.requires_grad_(False)
        self.for_generator.zero_grad()
        (-self.critic(self.generator(z)).mean()).backward()
        self.for_generator.step()
        self.critic.requires_grad_(True)
