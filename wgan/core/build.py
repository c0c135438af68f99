"""Builds the networks and the loss that a config names."""

from wgan import UserError, losses
from wgan.config import Config, classes
from wgan.config.findings import slice_size
from wgan.core.objective import Networks
from wgan.data.dataset import DataInfo
from wgan.networks.build import ROLES, build
from wgan.system.seeding import Stream, rng, seed_globals


def build_networks(config: Config, data: DataInfo) -> Networks:
    """Return them in float32 on the CPU, with the initial weights of the config's seed."""
    seed_globals(int(rng(config.seed, Stream.WEIGHTS).integers(2**32)))
    generator, critic = build(ROLES, config.model, data, probe_size(config))
    loss = classes.construct(
        "loss", classes.find("loss", str(config.loss.target)), config.loss.keywords
    )
    if not isinstance(loss, losses.Loss):
        raise UserError(f"loss._target_: {config.loss.target} must be a subclass of wgan.Loss.")
    return Networks(generator, critic, loss)


def probe_size(config: Config) -> int:
    """Return the number of samples in a trial pass.

    A user's class gets the size of a slice, which may be the only one that it takes. The shipped
    ones take any, so they get 2.
    """
    if not has_own_code(config):
        return 2
    batch = config.train.batch_size
    return min(config.parallel.micro_batch or slice_size(batch), batch)


def has_own_code(config: Config) -> bool:
    """Whether a network or the loss is the user's own class."""
    networks = [getattr(config.model, role)["_target_"] for role in ROLES]
    return not all(map(classes.is_shipped, [*networks, str(config.loss.target)]))
