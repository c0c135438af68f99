"""Algorithm 1 of Gulrajani et al. (2017). Nothing here knows which mode or rank it is in."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from wgan.algorithm.average import MovingAverage
from wgan.algorithm.player import Player
from wgan.config import Config
from wgan.config.schema import Train
from wgan.data import Dataset
from wgan.draws import Draws
from wgan.losses import ClippingLoss, GeneratorLoss, GradientPenaltyLoss
from wgan.model import Model
from wgan.networks import Pair
from wgan.networks.copies import copy_of
from wgan.parallel import Layout


class Gan:
    def __init__(self, config: Config, data: Dataset, networks: Pair, layout: Layout) -> None:
        dtype = torch.float64 if config.precision == "fp64" else torch.float32
        self.config, self.layout, self.iteration = config, layout, 0
        self.data = data.info
        self.networks = networks.to(layout.device, dtype)
        self.draws = Draws(config, data, layout.device, dtype)
        self.average = MovingAverage(
            networks.generator, config.train.average, config.train.average_span
        )
        critic_loss: nn.Module = (
            GradientPenaltyLoss(networks, config.loss.penalty_weight)
            if config.loss.name == "gp"
            else ClippingLoss(networks)
        )
        self.critic = Player(networks.critic, critic_loss, config, layout, config.loss.clip)
        self.generator = Player(networks.generator, GeneratorLoss(networks), config, layout)
        self.players = {"critic": self.critic, "generator": self.generator}

    def step(self) -> None:
        """One iteration: the critic's updates, then the generator's."""
        train = self.config.train
        critic_rate, generator_rate = learning_rates(train, self.iteration)
        self.draws.seed_layers(self.iteration, self.layout.world.rank)
        for step in range(train.critic_steps):
            self.critic.update(self.draws.for_critic(self.iteration, step), critic_rate)
        self.generator.update(self.draws.for_generator(self.iteration), generator_rate)
        self.average.update(self.iteration)
        self.iteration += 1

    def costs(self) -> dict[str, float]:
        """Means over the global batch of the last updates. All ranks must ask together."""
        critic = self.critic.means()
        costs = {"cost/D": critic.pop("cost"), "cost/G": self.generator.means()["cost"]}
        for name, value in critic.items():
            costs[f"critic/{name}" if name == "gradient_norm" else f"cost/{name}"] = value
        return costs

    def gradient_averages(self) -> dict[str, Tensor]:
        """Empty unless `log.gradients` is on."""
        return {
            f"{role}.{layer}": average
            for role, player in self.players.items()
            for layer, average in player.gradients.averages.items()
        }

    def model(self) -> Model:
        """The averaged generator, and a copy of the critic as it is now. Using it changes nothing."""
        critic = partial(copy_of, self.networks.critic)
        return Model(self.average.network, critic, self.config.model, self.data)

    def loss_scale(self) -> float:
        """The lower of the two that fp16 multiplies the costs by. 1 in other precisions."""
        return min(player.scaler.get_scale() for player in self.players.values())

    def buffer_names(self) -> set[str]:
        """The dotted names in `state_dict` that are no weights, such as generator.mask."""
        names = {name for name, _ in self.networks.named_buffers()}
        return names | {f"averaged_{name}" for name in names}

    def load_weights(self, saved: dict[str, Any]) -> list[str]:
        """Start from another run's weights, for `init`. Returns lines for the log."""
        self.networks.generator.load_state_dict(saved["averaged_generator"])
        self.average.network.load_state_dict(saved["averaged_generator"])
        self.networks.critic.load_state_dict(saved["critic"])
        return []

    def state_dict(self) -> dict[str, Any]:
        """The part of a checkpoint that training moves. Its tensors are the live ones."""
        state = {
            "iteration": self.iteration,
            "sliced": False,
            **{role: player.network.state_dict() for role, player in self.players.items()},
            "averaged_generator": self.average.network.state_dict(),
            "optimizers": {role: player.optimizer_state() for role, player in self.players.items()},
        }
        if self.config.log.gradients:
            state["gradient_averages"] = self.gradient_averages()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.iteration = state["iteration"]
        self.average.network.load_state_dict(state["averaged_generator"])
        for role, player in self.players.items():
            player.network.load_state_dict(state[role])
            player.load_optimizer_state(state["optimizers"][role])
        if "gradient_averages" in state:
            for name, average in self.gradient_averages().items():
                average.copy_(state["gradient_averages"][name])


def learning_rates(train: Train, iteration: int) -> tuple[float, float]:
    """The critic's and the generator's: constant, then falling over the last `train.decay`.

    If both fall to 0 together, the game freezes wherever it is on its circle around the goal. So
    at `train.settle` the critic's stops falling, and the generator's brakes harder.
    """
    left = 1 - iteration / train.iterations
    level = min(1.0, left / train.decay) if train.decay else 1.0
    brake = (level / train.settle) ** 2 if level < train.settle else 1.0
    return train.lr * max(level, train.settle), train.lr * level * brake * train.generator_lr_factor
