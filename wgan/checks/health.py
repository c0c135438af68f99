"""Checks during training for divergence, drift and collapse, and the advice for each."""

import zlib

import torch

from wgan import UserError
from wgan.config import Config
from wgan.config.findings import ProbeResult
from wgan.core.gan import Gan
from wgan.data.dataset import Dataset
from wgan.data.levels import to_unit
from wgan.model import Model
from wgan.parallel.devices import hardware
from wgan.system import state_dicts

EXPLODED = 1e6  # a healthy cost stays below the distance between two images, a few hundred
MIN_LOSS_SCALE = 2.0**-10
COLLAPSE_SAMPLES = 32  # how many images `collapse` generates


class Diverged(Exception):
    pass


def check_costs(gan: Gan, costs: dict[str, float]) -> None:
    for name in "cost/D", "cost/G":
        if not abs(costs[name]) < EXPLODED:
            raise Diverged(f"{name} is {costs[name]:.3g}")
    if any(player.scaler.get_scale() < MIN_LOSS_SCALE for player in gan.players.values()):
        raise Diverged("fp16 gradients overflow however far the loss is scaled down")


def check_weights(gan: Gan) -> None:
    """Check that all ranks hold the same, finite weights. All ranks must call this together."""
    state = dict(state_dicts.tensors(state_dicts.portable(gan.state_dict())))
    if gan.layout.context.world_size > 1:
        sums = {
            name: zlib.crc32(t.flatten().view(torch.uint8).numpy().data)
            for name, t in state.items()
        }
        (first, machine), *others = gan.layout.context.gather((sums, hardware(gan.layout)))
        for rank, (theirs, their_machine) in enumerate(others, 1):
            if different := [name for name in first if first[name] != theirs.get(name)]:
                fact = (
                    f"at iteration {gan.iteration}, {different[0]} differs between ranks 0 and "
                    f"{rank}. This state was not saved"
                )
                if machine != their_machine:
                    raise UserError(
                        f"the ranks' hardware differs, and rounds differently: {fact}. Rank 0 "
                        f"has {machine}, and rank {rank} has {their_machine}. Give all ranks the "
                        "same; under SLURM, --constraint chooses the nodes."
                    )
                raise UserError(
                    f"the replicas have drifted apart: {fact}. "
                    "`wgan verify` with the same overrides looks for the cause."
                )
    buffers = {name.replace(".network.", ".", 1) for name, _ in gan.networks.named_buffers()}
    for name, tensor in state.items():
        # A buffer may be a mask, which holds infinities on purpose.
        is_buffer = name.removeprefix("averaged_") in buffers
        if tensor.isnan().any() or (tensor.isinf().any() and not is_buffer):
            raise Diverged(f"{name} is not finite")


def collapse(model: Model, data: Dataset) -> str | None:
    """Return a sign that the run has collapsed, or None."""
    positions = model.positions(COLLAPSE_SAMPLES, None)
    fake = torch.cat(list(model.stream(COLLAPSE_SAMPLES, 0, positions)))
    step = max(1, len(data.images) // COLLAPSE_SAMPLES)
    real = to_unit(torch.from_numpy(data.images[::step][:COLLAPSE_SAMPLES]))

    def alike(images: torch.Tensor) -> bool:
        return bool((images.amax(0) - images.amin(0)).max() < 1 / 255)

    if alike(fake) and not alike(real):
        return "all samples are alike"
    if not model.critic_gradient(fake, positions).any():
        return "the critic has no gradient at the samples"
    return None


def remedies(config: Config) -> str:
    advice = [f"a lower train.lr (now {config.train.lr:g})"]
    if config.loss.penalty_weight is not None and config.loss.name != "clip":
        advice.append("a higher loss.penalty_weight")
    if config.precision == "fp16":
        advice.append("precision=bf16")
    return f"Try {', '.join(advice)} or more train.critic_steps."


def memory_advice(config: Config, probe: ProbeResult) -> str:
    parallel, batch = config.parallel, config.train.batch_size
    size = min(parallel.micro_batch or batch, batch)
    if probe.batch_norm:
        return "BatchNorm needs the whole batch at once, so lower train.batch_size, or add devices."
    if size == 1:
        return "A pass is one sample already, so take smaller networks or a smaller data.size."
    lower = f"parallel.micro_batch={max(1, size // 4)}"
    if probe.sliced:
        return f"Start a new run with smaller slices than {size}, such as {lower}."
    return (
        f"Run fewer than {size} samples in a pass, as with {lower}: the experiment stays the same."
    )
