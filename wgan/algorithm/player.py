"""One side of the game: a network, its loss, and its optimiser."""

import math
from typing import Any

import torch
from torch import nn

from wgan.algorithm.gradients import GradientAverages
from wgan.config import Config
from wgan.draws import Batch
from wgan.losses import Terms
from wgan.optim import OPTIMIZERS
from wgan.parallel import Layout, distribute


class Player:
    def __init__(
        self,
        network: nn.Module,
        loss: nn.Module,
        config: Config,
        layout: Layout,
        clip: float | None = None,
    ) -> None:
        self.network, self.clip, self.world = network, clip, layout.world
        self.weights = [weight for weight in network.parameters() if weight.requires_grad]
        self.optimizer = OPTIMIZERS[config.train.optimizer](self.weights, config.train)
        # Gradients are equal on all ranks, so all of them skip an overflowing fp16 step together.
        self.scaler = torch.amp.GradScaler(layout.device.type, enabled=config.precision == "fp16")
        self.gradients = GradientAverages(network, config.log.gradients)
        self.mode = distribute(loss, network, config, layout)
        self.one = self.weights[0].new_ones(())
        self.terms: list[Terms] = []

    def update(self, batch: Batch, rate: float) -> None:
        """One step down the mean cost of the global batch."""
        for weight in self.mode.weights:
            weight.grad = None
        scale = self.scaler.scale(self.one)
        self.terms = self.mode.backward(batch, scale)
        self.gradients.update(scale)
        self.scaler.step(self.optimizer, rate)  # type: ignore[arg-type]
        self.scaler.update()
        if self.clip is not None:
            for weight in self.weights:
                weight.detach().clamp_(-self.clip, self.clip)

    def means(self) -> dict[str, float]:
        """Each term of the last update, averaged over the global batch. Waits for the device."""
        mine = [{name: term.tolist() for name, term in terms.items()} for terms in self.terms]
        passes = [terms for theirs in self.world.gather(mine) for terms in theirs]
        return {name: _mean([v for terms in passes for v in terms[name]]) for name in passes[0]}

    def optimizer_state(self) -> dict[str, Any]:
        """What the optimiser has learnt. Its settings come from the config."""
        return {"moments": self.optimizer.moments, "scaler": self.scaler.state_dict()}

    def load_optimizer_state(self, state: dict[str, Any]) -> None:
        self.optimizer.load(state["moments"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])


def _mean(values: list[float]) -> float:
    """Correctly rounded, so that the order of the devices leaves no trace in the log."""
    total = sum(values)
    return (math.fsum(values) if math.isfinite(total) else total) / len(values)
