"""WGAN-GP as it is usually written: stock layers, three critic passes, stock Adam.

It wastes nothing that a careful author would not notice: the data is on the device, fakes for the
critic have no graph, the critic is frozen for the generator's update, and nothing is logged.
"""

import torch
from torch import Tensor, nn

from wgan.config import Config
from wgan.data import Dataset
from wgan.networks.build import build_network
from wgan.networks.convolution import ConvTranspose
from wgan.networks.layers import FlattenPixels, UnflattenPixels


def stock(network: nn.Module) -> nn.Sequential:
    """The same network from torch's own classes, which flatten in another order."""
    layers: list[nn.Module] = []
    for layer in network.modules():
        if isinstance(layer, ConvTranspose):
            layer.at_pace(1).__class__ = nn.ConvTranspose2d  # type: ignore[assignment]
        elif isinstance(layer, FlattenPixels):
            layer = nn.Flatten()
        elif isinstance(layer, UnflattenPixels):
            layer = nn.Unflatten(1, (-1, layer.side, layer.side))
        if not any(layer.children()) and type(layer) is not nn.Identity:
            layers.append(layer)
    return nn.Sequential(*layers)


class Textbook:
    def __init__(self, config: Config, data: Dataset, device: torch.device) -> None:
        self.config, self.device = config, device
        self.images = torch.from_numpy(data.images).to(device)
        self.generator = stock(build_network("generator", config.model, data.info)).to(device)
        self.critic = stock(build_network("critic", config.model, data.info)).to(device)
        train = config.train
        self.for_generator = torch.optim.Adam(self.generator.parameters(), train.lr, train.betas)
        self.for_critic = torch.optim.Adam(self.critic.parameters(), train.lr, train.betas)

    def step(self) -> None:
        batch = self.config.train.batch_size
        for _ in range(self.config.train.critic_steps):
            real = self.images[torch.randint(len(self.images), (batch,), device=self.device)] / 255
            eps = torch.rand(batch, 1, 1, 1, device=self.device)
            self.update_critic(real, self.latents(), eps)
        self.update_generator(self.latents())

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
        (cost + self.config.loss.penalty_weight * penalty).backward()
        self.for_critic.step()

    def update_generator(self, z: Tensor) -> None:
        self.critic.requires_grad_(False)
        self.for_generator.zero_grad()
        (-self.critic(self.generator(z)).mean()).backward()
        self.for_generator.step()
        self.critic.requires_grad_(True)
