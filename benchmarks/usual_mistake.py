"""The README's picture: python -m benchmarks.usual_mistake [KEY=VALUE ...]

Trains the networks of examples/script.py on one device and on three, with the mistake that
docs/failures.md describes first, and with wgan. The overrides are for the data and the iterations.
"""

import sys
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from torch import Tensor, nn

from benchmarks.same_experiment import train
from examples import script
from wgan.config.command import Command
from wgan.config.request import Request
from wgan.config.resolve import resolve
from wgan.data.load import load_data
from wgan.parallel.context import DistributedContext
from wgan.parallel.devices import Layout
from wgan.parallel.dp import DataParallel

PLOT = Path(__file__).parent.parent / "docs" / "images" / "usual_mistake.png"
DEVICES = 3
AS_THE_SCRIPT = (
    *("experiment=paper", "device=cpu", "train.iterations=100"),
    *(f"model.{role.lower()}._target_=examples.script.{role}" for role in ("Generator", "Critic")),
    *(f"model.latent_size={script.LATENT_SIZE}", f"train.batch_size={script.BATCH_SIZE}"),
    *(f"train.lr={script.LR}", "train.betas=[{},{}]".format(*script.BETAS)),
    *(f"train.critic_steps={script.N_CRITIC}", f"loss.penalty_weight={script.LAMBDA}"),
    *("log.every=1", "log.evaluate_every=0", "log.sample_every=0"),
)


class CostWithBackwardInside(nn.Module):
    """The critic's cost for each sample. It is right on one device."""

    def __init__(self, critic: nn.Module) -> None:
        super().__init__()
        self.D = critic

    def forward(self, real: Tensor, fake: Tensor, eps: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        mixed = (eps * real + (1 - eps) * fake).requires_grad_()
        self.D(mixed).sum().backward(create_graph=True)
        self.zero_grad()  # in a replica this does not reach the real weights
        assert mixed.grad is not None
        penalty = (mixed.grad.flatten(1).norm(dim=1) - 1) ** 2
        return (self.D(fake) - self.D(real)).flatten() + script.LAMBDA * penalty, {}


def mistaken_costs(images: Tensor, iterations: int, devices: int) -> list[float]:
    """Return D cost after each iteration. Every device count gets the same weights and draws."""
    torch.manual_seed(0)
    G, D, batch = script.Generator(), script.Critic(), script.BATCH_SIZE
    for_G, for_D = (torch.optim.Adam(net.parameters(), script.LR, script.BETAS) for net in (G, D))
    alone = CostWithBackwardInside(D)
    # torch's own class makes replicas only on GPUs. This subclass makes them on a CPU too.
    spread = DataParallel(alone, Layout((torch.device("cpu"),) * devices, 1, DistributedContext()))
    costs = []
    for _ in range(iterations):
        for _ in range(script.N_CRITIC):
            fake = G(torch.randn(batch, script.LATENT_SIZE, 1, 1)).detach()
            real = images[torch.randint(len(images), (batch,))] / 127.5 - 1
            inputs = real, fake, torch.rand(batch, 1, 1, 1)
            shards = zip(*(each.chunk(devices) for each in inputs), strict=True)
            for_D.zero_grad()
            cost = (spread(*shards) if devices > 1 else alone(*inputs))[0].mean()
            cost.backward()
            for_D.step()
        for_G.zero_grad()
        (-D(G(torch.randn(batch, script.LATENT_SIZE, 1, 1)))).mean().backward()
        for_G.step()
        costs.append(cost.item())
    return costs


def main(overrides: list[str], plot: Path) -> list[list[float]]:
    """Draw the picture, and return its curves: the script's two, and then wgan's."""
    words = [*AS_THE_SCRIPT, *overrides]
    config = resolve(Request.of(Command.of(words))).config
    images = torch.from_numpy(load_data(config.data).images)
    with warnings.catch_warnings(action="ignore"):  # torch warns of create_graph and of zero_grad
        curves = [mistaken_costs(images, config.train.iterations, n) for n in (1, DEVICES)]
    for layout in [], ["parallel=dp", f"parallel.devices={DEVICES}"]:
        curves.append(list(train(*words, *layout)[0].values()))

    figure, axes = plt.subplots(1, 2, figsize=(9, 3.2), sharey=True, layout="constrained")
    titles = "A script that calls backward() inside forward()", "wgan"
    for axis, title, (one, several) in zip(axes, titles, (curves[:2], curves[2:]), strict=True):
        steps = range(1, len(one) + 1)
        axis.plot(steps, one, color="#8fb8de", linewidth=4, label="1 device")
        axis.plot(steps, several, color="#b3261e", linewidth=1, label=f"{DEVICES} devices")
        axis.set(title=title, xlabel="iteration")
        axis.spines[["top", "right"]].set_visible(False)
        axis.legend(frameon=False, loc="upper left")
        print(f"{title}: D cost ends at {one[-1]:.4g}, and at {several[-1]:.4g} on {DEVICES}")
    axes[0].set_yscale("symlog", linthresh=30, linscale=1.5)  # linear near 0, to show both sizes
    axes[0].set_yticks(
        [-20, 0, 20, 100, 1000, 10_000], ["−20", "0", "20", "100", "1,000", "10,000"]
    )
    axes[0].set_ylabel("D cost")
    figure.savefig(plot, dpi=100)
    return curves


if __name__ == "__main__":
    main(sys.argv[1:], PLOT)
