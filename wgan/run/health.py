"""Checks that keep a run from going wrong silently. All ranks make them together."""

import zlib

import torch

from wgan import checkpoint
from wgan.errors import UserError
from wgan.gan import Gan

EXPLODED = 1e6  # healthy costs stay below the distance between two images, some hundreds at most
LEAST_LOSS_SCALE = 2.0**-10


class Diverged(Exception):
    pass


def check_costs(gan: Gan, costs: dict[str, float]) -> None:
    for name, value in costs.items():
        if not abs(value) < EXPLODED:
            raise Diverged(f"{name} is {value:.3g}")
    if any(player.scaler.get_scale() < LEAST_LOSS_SCALE for player in gan.players.values()):
        raise Diverged("fp16 gradients overflow however far the loss is scaled down")


def check_weights(gan: Gan) -> None:
    """Before a save: all ranks hold the same weights, and those are finite."""
    state = dict(checkpoint.tensors(checkpoint.portable(gan.state_dict())))
    if gan.layout.world.size > 1:
        sums = {
            name: zlib.crc32(t.flatten().view(torch.uint8).numpy().data)
            for name, t in state.items()
        }
        first, *others = gan.layout.world.gather(sums)
        for rank, theirs in enumerate(others, 1):
            if different := [name for name in first if first[name] != theirs.get(name)]:
                raise UserError(
                    f"the replicas have drifted apart: at iteration {gan.iteration}, "
                    f"{different[0]} differs between ranks 0 and {rank}. This state was not saved. "
                    "`wgan verify` with the same overrides looks for the cause."
                )
    buffers = {name for name, _ in gan.networks.named_buffers()}
    for name, tensor in state.items():
        # A buffer may be a mask, which holds infinities on purpose.
        is_buffer = name.removeprefix("averaged_") in buffers
        if tensor.isnan().any() or (tensor.isinf().any() and not is_buffer):
            raise Diverged(f"{name} is not finite")
