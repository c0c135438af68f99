"""The config values that only the data and the probes can supply. They are set here alone."""

import math
from dataclasses import dataclass

from wgan import UserError
from wgan.config.job import Job
from wgan.config.schema import Config, DataConfig, ModelConfig, ParallelConfig, TrainConfig

Range = tuple[float, float]
# A critic does not memorise a set of this many images in this many epochs.
LARGE_SET = 20_000
FEW_EPOCHS = 12


@dataclass(frozen=True)
class DataResult:
    """What loading the data has found out. The defaults are for 8-bit photographs."""

    range: Range | tuple[Range, ...] | None = None  # the `data.range` that gives these pixels
    is_photo: bool = True  # grey or colour pictures, and not measurements
    count: int = 0  # of training images


@dataclass(frozen=True)
class ProbeResult:
    """What `checks.probe` has found out about the networks and the loss."""

    # False in a run from before checkpoint format 6, where any draw or written buffer needs slices.
    may_avoid_slices: bool
    dealt: tuple[str, ...]  # which of the generator, critic and loss draw through `Dealer`
    why_not_dealt: str | None  # why some draw comes from a global generator instead
    may_draw_later: bool  # the user's code has drawn from no global generator, but may begin to
    uses_dealer: bool  # passes run under `Dealer`, for the draws in `dealt` or for later ones
    weight_only_buffers: tuple[str, ...]  # which of them write buffers from the weights alone
    reasons: tuple[str, ...]  # why their result depends on how the batch is split
    faults: tuple[str, ...]  # why their result cannot be reproduced, even with slices
    sliced: bool  # the batch is cut into slices of `parallel.micro_batch`, on one device too
    batch_norm: bool
    batch_norm_escapes: bool  # some BatchNorm runs where `global_statistics` cannot take it over
    shortcut: bool  # the critic has the same gradients under `fast.Shortcut`
    channels_last: bool  # the critic has the same gradients in channels-last
    one_pass: bool  # the critic can score real and fake images in one pass
    generator_shortcut: bool  # the generator has the same gradients under a channels-last shortcut
    unused_parameters: dict[str, tuple[str, ...]]  # by network: those that some samples do not use
    pixel_range: Range | None  # the generator's output range, if its last activation bounds it
    uncapturable: str | None = None  # why a graph cannot replay them, if the run wants one


def apply_findings(job: Job, found: DataResult, probe: ProbeResult) -> tuple[Config, list[str]]:
    """Return the config that the run trains with, and lines for the log."""
    model, notes = _with_pixel_range(job, probe.pixel_range)
    train, more_notes = _with_augmentation(job, found)
    data, parallel = _with_data_range(job, found), _with_slice_size(job, probe)
    config = job.config.replace(model=model, train=train, data=data, parallel=parallel)
    return config, notes + more_notes


def slice_size(batch: int) -> int:
    """Return the divisor of the batch size that is closest to a quarter of it.

    It is a multiple of 4 where possible, because minibatch deviation takes groups of 4.
    """
    sizes = [n for n in range(4, batch + 1, 1 if batch % 4 else 4) if batch % n == 0]
    return min(sizes, key=lambda n: abs(math.log(4 * n / batch)), default=batch)


def exact_slice_size(batch: int) -> int:
    """Return exact mode's default slice size. Each slice costs a pass, so there are few."""
    return max(16, math.ceil(batch / 4))


def _with_pixel_range(job: Job, found: Range | None) -> tuple[ModelConfig, list[str]]:
    """Real images must be scaled to the range that the generator has."""
    model = job.config.model
    if found is None or found == model.pixel_range:
        return model, []
    setting = "model.pixel_range=[{:g},{:g}]".format(*found)
    fact = "the generator's pixels are from {:g} to {:g}".format(*found)
    if job.saved:
        return model, [f"WARNING: {fact}, unlike this run's real images. A new run gets {setting}."]
    if "model.pixel_range" in job.explicit:
        raise UserError(f"{fact}, so real images must be too. Set {setting}.")
    model = model.replace(pixel_range=tuple(map(float, found)))
    return model, [f"Real images get {setting}, since {fact}"]


def _with_augmentation(job: Job, found: DataResult) -> tuple[TrainConfig, list[str]]:
    """Remove `color` and `shift` from a new run's default augmentation where they do harm.

    `color` and `shift` slow a critic down that is in no danger of memorising. `color` also hides an
    image's level and contrast from the critic, and measurements need those.
    """
    train = job.config.train
    # `critic_steps` is left out, so that all the losses of a sweep get the same augmentation.
    epochs = train.iterations * train.batch_size / max(found.count, 1)
    if found.count >= LARGE_SET and epochs <= FEW_EPOCHS:
        unwanted, reason = ["color", "shift"], "the run is too short to memorise so many images"
    else:
        unwanted, reason = [] if found.is_photo else ["color"], "the data are not photographs"
    dropped = [kind for kind in unwanted if kind in train.augment]
    if job.saved or "train.augment" in job.explicit or not dropped:
        return train, []
    kept = tuple(kind for kind in train.augment if kind not in dropped)
    note = f"train.augment is [{','.join(kept)}], without {' and '.join(dropped)}, since {reason}"
    return train.replace(augment=kept), [note]


def _with_data_range(job: Job, found: DataResult) -> DataConfig:
    data = job.config.data
    if data.range and not found.range and "data.range" in job.explicit:
        raise UserError("data.range has no effect: these images have 8 bits. Leave it out.")
    # [0, 1] is not saved, so that the run's config also suits data in other units.
    return data.replace(range=data.range or (None if found.range == (0, 1) else found.range))


def _with_slice_size(job: Job, probe: ProbeResult) -> ParallelConfig:
    parallel, batch = job.config.parallel, job.config.train.batch_size
    size = parallel.micro_batch
    if job.saved and probe.sliced:
        before = job.saved["config"]["parallel"]["micro_batch"]
        if size != before:
            raise UserError(
                f"parallel.micro_batch is {before} in the saved run, where it is the slice size, "
                f"and {size} would make it another experiment. Leave it out, or start a new run."
            )
    if size is None and probe.sliced:
        size = batch if probe.batch_norm else slice_size(batch)
    elif size is None and parallel.exact:
        size = exact_slice_size(batch)
    return parallel.replace(micro_batch=size)
