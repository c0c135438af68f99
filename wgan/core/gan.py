"""Algorithm 1 of Gulrajani et al. (2017). Nothing here knows its parallel strategy or its rank."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from wgan.config import Config
from wgan.config.findings import ProbeResult
from wgan.config.schema import TrainConfig
from wgan.core.ema_statistics import PASS_SIZE, PASSES, with_own_statistics
from wgan.core.gradients import GradientAverages
from wgan.core.objective import Networks, Objective
from wgan.core.optim import load_moments, optimizer_for
from wgan.core.sampler import BatchSampler
from wgan.data.batch import Batch
from wgan.data.dataset import Dataset
from wgan.losses import Terms
from wgan.model import Model
from wgan.networks.adapter import Adapter
from wgan.networks.build import copy_of
from wgan.parallel.devices import Layout
from wgan.parallel.distribute import distribute
from wgan.parallel.draws import DrawPolicy
from wgan.parallel.graph import Graph
from wgan.parallel.graph_choice import uses_graph
from wgan.system.seeding import Stream, rng, seed_globals
from wgan.system.state_dicts import tensors

Scalar = float | Tensor  # a tensor inside a graph, which would treat a float as a constant
# A gradient below this counts as absent. Terms that cancel leave either 0 or a rounding error,
# depending on how the batch was split.
UNUSED = 1e-12


class Gan:
    def __init__(
        self, config: Config, probe: ProbeResult, data: Dataset, networks: Networks, layout: Layout
    ) -> None:
        self.config, self.probe = config, probe
        dtype = dtype_of(config)
        self.data, self.layout, self.iteration = data.info, layout, 0
        if config.loss.tuned and probe.shortcut:
            networks.tune(probe.channels_last, probe.one_pass, probe.generator_shortcut)
        self.networks = networks.to(layout.device, dtype)
        graphed = uses_graph(config, probe, layout)
        self.draws = DrawPolicy(probe, layout, graphed)
        keyed, seeded = self.draws.keyed, self.draws.seeded
        self.sampler = BatchSampler(config, data, layout.device, dtype, keyed=keyed, seeded=seeded)
        self.ema = copy_of(networks.generator).eval().requires_grad_(False)
        self.ema_pairs = list(self.ema.parameters()), list(networks.generator.parameters())
        self._fitted_ema: Adapter | None = self.ema  # None once the weights have moved on
        self.critic = Player("critic", networks, config, probe, layout)
        self.generator = Player("generator", networks, config, probe, layout)
        self.players = {"critic": self.critic, "generator": self.generator}
        self.terms: dict[str, list[Terms]] = {}
        self.graph = Graph(self.iterate, self._tensors, layout) if graphed else None

    def step(self) -> None:
        train, i = self.config.train, self.iteration
        # Seed the global generators, so that a resume repeats draws that the probes missed.
        source = rng(self.config.seed, Stream.LAYERS, i, self.layout.context.rank)
        seed_globals(int(source.integers(2**63)), self.layout.devices)
        batches = [self.sampler.for_critic(i, step) for step in range(train.critic_steps)]
        batches.append(self.sampler.for_generator(i))
        run = self.graph or self.iterate
        self.terms = run(batches, *learning_rates(train, i), 1 - ema_decay(train, i))
        self.iteration += 1
        self._fitted_ema = None if train.average else self.ema

    def iterate(
        self, batches: list[Batch], critic_lr: Scalar, generator_lr: Scalar, ema_weight: Scalar
    ) -> dict[str, list[Terms]]:
        """Update the critic, the generator and the EMA.

        Return the terms of each network's last update.
        """
        for batch in batches[:-1]:
            with self.draws.enforced(self.iteration):
                terms = {"critic": self.critic.update(batch, critic_lr)}
            with torch.no_grad():
                self.networks.loss.constrain(self.critic.weights)
        with self.draws.enforced(self.iteration):
            terms["generator"] = self.generator.update(batches[-1], generator_lr)
        self._update_ema(ema_weight)
        return terms

    @torch.no_grad()
    def _update_ema(self, weight: Scalar) -> None:
        """Move the EMA generator towards the live one.

        Samples come from the EMA generator, because it scores far better.
        """
        averages, weights = self.ema_pairs
        lerp_weights: Any = (
            [weight.to(weights[0])] * len(weights) if isinstance(weight, Tensor) else weight
        )
        torch._foreach_lerp_(averages, weights, lerp_weights)  # type: ignore[arg-type]
        for name, buffer in self.networks.generator.named_buffers():
            self.ema.get_buffer(name).copy_(buffer)

    def costs(self) -> dict[str, float]:
        """Return the mean of each term of the last updates over the global batch.

        All ranks must call this together.
        """
        critic, generator = (self._means(self.terms[role]) for role in ("critic", "generator"))
        costs = {"cost/D": critic.pop("cost"), "cost/G": generator.pop("cost")}
        for name, value in critic.items():
            costs[f"critic/{name}" if name == "gradient_norm" else f"cost/{name}"] = value
        return costs | {f"cost/G_{name}": value for name, value in generator.items()}

    def _means(self, passes: list[Terms]) -> dict[str, float]:
        mine = [(name, term.tolist()) for terms in passes for name, term in terms.items()]
        values: dict[str, list[float]] = {}
        for theirs in self.layout.context.gather(mine):
            for name, part in theirs:
                values.setdefault(name, []).extend(part)
        # `fsum` rounds correctly, so the order of the devices does not change the logged value.
        return {
            name: (math.fsum if math.isfinite(sum(each)) else sum)(each) / len(each)
            for name, each in values.items()
        }

    def gradient_averages(self) -> dict[str, Tensor]:
        """Return each convolution's running average of its gradient, if `log.gradients` is on."""
        return {
            f"{role}.{layer}": average
            for role, player in self.players.items()
            for layer, average in player.gradients.averages.items()
        }

    def fitted_ema(self) -> Adapter:
        """Return the EMA generator with BatchNorm statistics of its own, to sample or to save.

        They come from the latents and labels of the run's first batches, in any mode.
        """
        if self._fitted_ema is None:
            size = self.config.parallel.micro_batch if self.probe.sliced else PASS_SIZE
            batches = (self.sampler.for_generator(i).split(size)[0] for i in range(PASSES))
            self._fitted_ema = with_own_statistics(self.ema, self.networks.generator, batches)
        return self._fitted_ema

    def model(self) -> Model:
        """Return the EMA generator and a copy of the critic. Using them does not change the run."""
        critic, noisy = partial(copy_of, self.networks.critic), "generator" in self.probe.dealt
        slice_size = self.config.parallel.micro_batch if self.probe.sliced else None
        return Model(self.fitted_ema(), critic, self.config.model, self.data, slice_size, noisy)

    def state_dict(self) -> dict[str, Any]:
        """Return the part of a checkpoint that training changes. Its tensors are not copies."""
        state = {
            "iteration": self.iteration,
            "sliced": self.probe.sliced,
            "dealt": list(self.probe.dealt) if self.probe.may_avoid_slices else None,
            **{role: player.network.state_dict() for role, player in self.players.items()},
            "averaged_generator": self.ema.network.state_dict(),
            "loss": self.networks.loss.state_dict(),
            "optimizers": {role: player.state_dict() for role, player in self.players.items()},
        }
        if self.config.log.gradients:
            state["gradient_averages"] = self.gradient_averages()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.iteration, self._fitted_ema = state["iteration"], self.ema
        self.ema.network.load_state_dict(state["averaged_generator"])
        self.networks.loss.load_state_dict(state["loss"])
        for role, player in self.players.items():
            player.network.load_state_dict(state[role])
            player.load_state_dict(state["optimizers"][role])
        for name, average in self.gradient_averages().items():
            average.copy_(state.get("gradient_averages", {}).get(name, average))

    def _tensors(self) -> dict[str, Tensor]:
        """Return every tensor that an iteration changes in place, including unsaved buffers."""
        return dict(tensors(self.state_dict())) | dict(self.networks.named_buffers("buffers"))


class Player:
    """The generator or the critic, with its optimiser and its parallel strategy."""

    def __init__(
        self, role: str, networks: Networks, config: Config, probe: ProbeResult, layout: Layout
    ) -> None:
        self.network = getattr(networks, role).network
        self.weights = [weight for weight in self.network.parameters() if weight.requires_grad]
        self.graphed = uses_graph(config, probe, layout)
        self.optimizer = optimizer_for(self.weights, config, self.graphed)
        # Gradients are equal on all ranks, so all of them skip an overflowing fp16 step together.
        self.scaler = torch.amp.GradScaler(layout.device.type, enabled=config.precision == "fp16")
        self.gradients = GradientAverages(self.network, config.log.gradients)
        self.strategy = distribute(
            Objective(networks, role, config), self.network, config, probe, layout
        )
        self.one = self.weights[0].new_ones(())
        self.sometimes_unused = [
            self.network.get_parameter(name) for name in probe.unused_parameters[role]
        ]

    def update(self, batch: Batch, lr: Scalar) -> list[Terms]:
        """Take one optimiser step on the global batch's mean cost. Return this process's terms."""
        scale = self.scaler.scale(self.one)
        terms = self.strategy.backward(batch, scale)
        for weight in self.sometimes_unused:  # an unused parameter gets no weight decay
            if self.graphed or weight.grad.abs().max() < UNUSED:
                weight.grad = None
        self.gradients.update(scale)
        self.optimizer.param_groups[0]["lr"] = lr
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return terms

    def state_dict(self) -> dict[str, Any]:
        return {"moments": self.optimizer.state_dict()["state"], "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_moments(self.optimizer, state["moments"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])


def dtype_of(config: Config) -> torch.dtype:
    """Return the dtype of the weights. Half precision is only for autocast."""
    return torch.float64 if config.precision == "fp64" else torch.float32


def learning_rates(train: TrainConfig, iteration: int) -> tuple[float, float]:
    """Return the critic's and the generator's learning rates, which fall during `train.decay`.

    If both fell to 0 together, training would stop wherever it is in its oscillation around the
    optimum. So at `train.settle` the critic's rate stops falling, and the generator's falls faster.
    """
    left = 1 - iteration / train.iterations
    level = min(1.0, left / train.decay) if train.decay else 1.0
    brake = (level / train.settle) ** 2 if level < train.settle else 1.0
    return train.lr * max(level, train.settle), train.lr * level * brake * train.generator_lr_factor


def ema_decay(train: TrainConfig, iteration: int) -> float:
    """Return the EMA's decay. It starts low, or early samples would show the initial weights."""
    return min(train.average, (1 + iteration) / (1 / train.average_span + iteration))
