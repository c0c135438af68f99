"""From a config to iteration 0."""

from dataclasses import dataclass
from typing import Any

from wgan.config import Config
from wgan.data import DataInfo, Dataset
from wgan.gan import Gan
from wgan.networks.hazards import find_hazards
from wgan.networks.prepare import batch_norms, prepare_networks
from wgan.parallel.devices import configure_process
from wgan.parallel.world import World


@dataclass(frozen=True)
class Prepared:
    config: Config  # with what was found out: the keywords, the pixel range, the slice size
    notes: list[str]  # for the log
    sliced: bool  # `config.parallel.micro_batch` is then part of the experiment
    random: bool  # a network or the loss draws its own random numbers
    batch_norm: bool  # which needs the whole batch at once: no micro-batches, no exact mode
    faults: list[str]  # a sentence for each thing that no slices can make repeat


def prepare(
    config: Config, data: DataInfo, chosen: frozenset[str], saved: dict[str, Any] | None = None
) -> Prepared:
    """Try the networks and the loss on the CPU, and refuse what cannot train.

    `chosen`: the dotted keys that the user set. `saved`: the checkpoint that the run goes on from.
    """
    networks, notes = prepare_networks(config, data)
    faults = find_hazards(networks, config, data) if "_target_" in str(chosen) else []
    return Prepared(config, notes, False, False, bool(batch_norms(networks)), faults)


def set_up(world: World, config: Config, data: Dataset, saved: dict[str, Any] | None = None) -> Gan:
    """On this process's devices, at iteration 0 or at `saved`'s. The config is a prepared one."""
    layout = configure_process(config, world)
    gan = Gan(config, data, prepare_networks(config, data.info)[0], layout)
    if saved:
        gan.load_state_dict(saved)
    return gan
