"""A textbook WGAN-GP script for one device. docs/from-a-script.md takes it to several.

python examples/script.py    # downloads MNIST into data/, and writes G.pt and D.pt
"""

from collections.abc import Iterable, Iterator
from itertools import chain, repeat

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

LATENT_SIZE, BATCH_SIZE, ITERATIONS = 100, 64, 2000
LR, BETAS, N_CRITIC, LAMBDA = 1e-4, (0.5, 0.9), 5, 10


class Generator(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(
            *(nn.ConvTranspose2d(LATENT_SIZE, 64, 7, bias=False), nn.BatchNorm2d(64), nn.ReLU()),
            *(nn.ConvTranspose2d(64, 32, 4, 2, 1, bias=False), nn.BatchNorm2d(32), nn.ReLU()),
            *(nn.ConvTranspose2d(32, 1, 4, 2, 1), nn.Tanh()),
        )


class Critic(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(
            *(nn.Conv2d(1, 32, 4, 2, 1), nn.LeakyReLU(0.2)),
            *(nn.Conv2d(32, 64, 4, 2, 1), nn.LeakyReLU(0.2)),
            nn.Conv2d(64, 1, 7),
        )


def gradient_penalty(D: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
    eps = torch.rand(BATCH_SIZE, 1, 1, 1, device=real.device)
    mixed = (eps * real + (1 - eps) * fake).requires_grad_()
    (gradient,) = torch.autograd.grad(D(mixed).sum(), mixed, create_graph=True)
    return ((gradient.view(BATCH_SIZE, -1).norm(dim=1) - 1) ** 2).mean()


def train(
    G: nn.Module, D: nn.Module, loader: Iterable[tuple[Tensor, Tensor]], device: str
) -> Iterator[tuple[float, float]]:
    """Yield the critic's and the generator's cost after each iteration."""
    for_G = torch.optim.Adam(G.parameters(), LR, BETAS)
    for_D = torch.optim.Adam(D.parameters(), LR, BETAS)
    batches = chain.from_iterable(repeat(loader))
    for _ in range(ITERATIONS):
        for _ in range(N_CRITIC):
            real = next(batches)[0].to(device)
            fake = G(torch.randn(BATCH_SIZE, LATENT_SIZE, 1, 1, device=device)).detach()
            D_cost = D(fake).mean() - D(real).mean() + LAMBDA * gradient_penalty(D, real, fake)
            for_D.zero_grad()
            D_cost.backward()
            for_D.step()
        G_cost = -D(G(torch.randn(BATCH_SIZE, LATENT_SIZE, 1, 1, device=device))).mean()
        for_G.zero_grad()
        G_cost.backward()
        for_G.step()
        yield D_cost.item(), G_cost.item()


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    to_range = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
    digits = datasets.MNIST("data", transform=to_range, download=True)
    loader = DataLoader(digits, BATCH_SIZE, shuffle=True, drop_last=True)
    G, D = Generator().to(device), Critic().to(device)
    for iteration, (D_cost, G_cost) in enumerate(train(G, D, loader, device), 1):
        if iteration % 100 == 0:
            print(f"{iteration}: D cost {D_cost:.3f}, G cost {G_cost:.3f}")
            torch.save(G.state_dict(), "G.pt")
            torch.save(D.state_dict(), "D.pt")
