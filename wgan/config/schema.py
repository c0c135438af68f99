"""Every config key, with what it allows and what it means. The defaults are in conf/."""

from dataclasses import MISSING, dataclass, field
from typing import Any

from wgan.config.rules import (
    BELOW_ONE,
    FLAG,
    NETWORK,
    NOT_NEGATIVE,
    PATH,
    POSITIVE,
    SHARE,
    Rule,
    either,
    list_of,
    number,
    one_of,
    optional,
    whole,
)

_GPUS = list_of(whole(0), "a list of different GPU indices", lambda v: 0 < len(v) == len(set(v)))
_BETAS = list_of(BELOW_ONE, "two numbers from 0 to below 1", lambda v: len(v) == 2)
_RANGE = list_of(number("", lambda _: True), "[0,1] or [-1,1]", lambda v: v in ([0, 1], [-1, 1]))


def key(rule: Rule, meaning: str, if_absent: object = MISSING) -> Any:
    """`if_absent`: for a key that saved configs may lack, the value that those runs had."""
    return field(metadata={"rule": rule, "meaning": meaning, "if_absent": if_absent})


@dataclass(frozen=True)
class Parallel:
    name: str = key(one_of("single", "dp", "ddp"), "the mode; choose it with parallel=NAME")
    devices: int | tuple[int, ...] | str | None = key(
        optional(either(whole(1), _GPUS, one_of("free"))),
        "devices on this node. null: 1 for single, else every GPU, or 2 CPU workers. "
        "free: one GPU that no other such run holds",
    )
    micro_batch: int | None = key(optional(whole(1)), "the most samples in one pass")
    exact: bool = key(FLAG, "the same bits on any number of devices")


@dataclass(frozen=True)
class Train:
    iterations: int = key(whole(1), "generator updates in all")
    batch_size: int = key(whole(1), "the global batch, over all devices")
    critic_steps: int = key(whole(1), "critic updates for each generator update")
    optimizer: str = key(
        one_of("muon", "adam", "rmsprop"), "muon: orthogonalised steps for matrices, else Adam"
    )
    lr: float = key(POSITIVE, "the learning rate")
    generator_lr_factor: float = key(POSITIVE, "the generator's rate over lr", if_absent=1.0)
    betas: tuple[float, float] = key(_BETAS, "Adam's betas; under muon, for biases and thin layers")
    weight_decay: float = key(NOT_NEGATIVE, "weights shrink by lr times this; not under rmsprop")
    decay: float = key(
        SHARE,
        "the last share of the run, over which the rate falls linearly towards 0",
    )
    settle: float = key(
        SHARE,
        "the share of lr at which decay stops lowering the critic's rate; from there the "
        "generator's falls with the cube of the iterations left. 0: both fall linearly to 0",
        if_absent=0.0,
    )
    average: float = key(BELOW_ONE, "decay of the generator's moving average; 0: no averaging")
    average_span: float = key(
        number("above 0, and at most 1", lambda v: 0 < v <= 1),
        "the average looks back over at most about this share of the run so far",
        if_absent=0.1,
    )


@dataclass(frozen=True)
class Loss:
    name: str = key(one_of("gp", "clip"), "the loss; choose it with loss=NAME")
    penalty_weight: float = key(NOT_NEGATIVE, "for gp: the penalty's weight")
    clip: float | None = key(optional(POSITIVE), "for clip: the bound on the critic's weights")
    tuned: bool = key(FLAG, "take the tuned penalty path where it is exact")


@dataclass(frozen=True)
class Model:
    generator: dict[str, Any] = key(NETWORK, "class and keywords; norm is none, group or batch")
    critic: dict[str, Any] = key(NETWORK, "likewise; batch needs loss=clip")
    latent_size: int = key(whole(1), "the length of a latent")
    conditional: bool = key(FLAG, "train on the labels, to draw a chosen class")
    pixel_range: tuple[float, float] = key(_RANGE, "what the generator puts out: sigmoid or tanh")


@dataclass(frozen=True)
class Data:
    name: str = key(one_of("mnist", "fashion_mnist", "folder"), "choose it with data=NAME")
    root: str | None = key(optional(PATH), "where the files are. null: the cache, or a download")
    download: bool = key(FLAG, "allow a download when data.root is null and the cache is empty")
    size: int = key(whole(16, 128), "for folder: the side that images are resized and cropped to")
    channels: int = key(one_of(1, 3), "for folder: grey or colour")
    skip_corrupt: bool = key(FLAG, "for folder: list unreadable images and go on without them")


@dataclass(frozen=True)
class Log:
    every: int = key(whole(1), "iterations between logged costs")
    sample_every: int = key(whole(0), "iterations between sample grids; 0: none")
    evaluate_every: int = key(whole(0), "iterations between quality figures; 0: none")
    evaluate_samples: int = key(whole(10), "the most samples that the quality figures use")
    feature_model: str = key(PATH, "the Hugging Face model, or its folder, that scores other data")
    gradients: bool = key(FLAG, "keep a running average of each channel's gradient")


@dataclass(frozen=True)
class Checkpoint:
    every: int = key(whole(1), "iterations between checkpoints")
    keep: int = key(whole(0), "numbered checkpoints kept beside last.pt and best.pt")


@dataclass(frozen=True)
class Cuda:
    tf32: bool = key(FLAG, "let float32 products round to TF32; off in exact mode and verify")
    autotune: bool = key(FLAG, "let cuDNN time its algorithms; off in exact mode and verify")


@dataclass(frozen=True)
class Config:
    parallel: Parallel
    train: Train
    loss: Loss
    model: Model
    data: Data
    log: Log
    checkpoint: Checkpoint
    cuda: Cuda
    seed: int = key(whole(0), "the first weights and every draw follow from it")
    device: str = key(one_of("auto", "cpu", "cuda"), "auto: cuda if there is a GPU")
    precision: str = key(one_of("fp32", "fp64", "bf16", "fp16"), "of the arithmetic")
    threads: int | None = key(optional(whole(1)), "for each worker. null: the cores, shared out")
    compile: bool = key(FLAG, "compile the step, in single and ddp")
    resume: str | None = key(
        optional(PATH), "a run folder or checkpoint, or auto: go on if hydra.run.dir holds one"
    )
    trust: bool = key(FLAG, "let resume import the classes that the saved config names")
