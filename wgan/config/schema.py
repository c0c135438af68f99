"""Every config key, with its meaning and its allowed values. The defaults are in conf/.

A default in this file is only for saved configs that lack the key. So give a new key the value that
runs had before it existed. It then needs no new checkpoint format.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StrictBool

# These limits are far above real use. A typo beyond them would exhaust the machine's memory.
MAX_DEVICES = 64
MAX_CHANNELS = 16
MAX_BATCH = 131_072
TIMEOUT_SECONDS = 120.0
PHOTO_CHANNELS = (1, 3)  # grey and colour, which convert to each other
PUBLISHED_SETS = ("mnist", "fashion_mnist", "cifar10")


def sides(size: int | tuple[int, int]) -> tuple[int, int]:
    """Return the height and width for a value of `data.size`."""
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def key(meaning: str, **field: Any) -> Any:
    """Declare a key. A `title` describes its allowed values, if its type does not."""
    return Field(description=meaning, **field)


def _whole(value: Any) -> Any:
    """Convert a float such as 1e4 to a whole number."""
    return int(value) if type(value) is float and value.is_integer() else value


def _require(test: Any) -> AfterValidator:
    def check(value: Any) -> Any:
        if not test(value):
            raise ValueError
        return value

    return AfterValidator(check)


def _between(least: int, most: int | None = None) -> Any:
    limits = f"of at least {least}" if most is None else f"from {least} to {most:,}"
    return Field(strict=True, ge=least, le=most or 2**63 - 1, title=f"a whole number {limits}")


Whole = BeforeValidator(_whole)
Count = Annotated[int, _between(1), Whole]
Natural = Annotated[int, _between(0), Whole]
Side = Annotated[int, _between(16, 256), Whole]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0, title="a number above 0")]
NotNegative = Annotated[Number, Field(ge=0, title="a number of at least 0")]
Share = Annotated[Number, Field(ge=0, le=1, title="a number from 0 to 1")]
BelowOne = Annotated[Number, Field(ge=0, lt=1, title="a number from 0 to below 1")]
Flag = Annotated[StrictBool, Field(title="true or false")]
# YAML reads a folder called 2026 as a number.
Text = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True, title="a path")]
Network = Annotated[
    dict[str, Any],
    Field(title="a node with a _target_ such as my_nets.Critic"),
    _require(lambda node: isinstance(node.get("_target_"), str)),
]
Span = Annotated[tuple[Number, Number], _require(lambda r: r[0] < r[1])]
Gpus = Annotated[tuple[Natural, ...], _require(lambda gpus: 0 < len(gpus) == len(set(gpus)))]
# A square size becomes one number, so that equal sizes give equal configs.
Size = Annotated[tuple[Side, Side], AfterValidator(lambda s: s[0] if s[0] == s[1] else s)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other values, which are not validated."""
        return self.model_copy(update=changes)


class Open(Section):
    """A section whose extra keys are keywords for the class that it names."""

    model_config = ConfigDict(extra="allow")


class ParallelConfig(Section):
    name: Literal["single", "dp", "ddp"] = key(
        "the parallel strategy; choose it with parallel=NAME"
    )
    devices: Annotated[int, _between(1, MAX_DEVICES), Whole] | Gpus | Literal["free"] | None = key(
        "devices on this node. null: 1 for single, else every GPU, or 2 CPU workers. "
        "free: one GPU that no other such run holds",
        title=f"a count from 1 to {MAX_DEVICES}, a list of different GPU indices, free, or null",
    )
    micro_batch: Count | None = key(
        "the most samples in one pass; also the size of the slices, where a run has those",
        title="a whole number of at least 1, or null",
    )
    exact: Flag = key("the same bits on any number of devices")
    timeout: Positive = key(
        "seconds that a rank may be silent, or stuck inside a step, before the job ends",
        default=TIMEOUT_SECONDS,
    )


class TrainConfig(Section):
    iterations: Count = key("the total number of generator updates")
    batch_size: Annotated[int, _between(1, MAX_BATCH), Whole] = key(
        "the global batch, over all devices"
    )
    critic_steps: Annotated[int, _between(1, 1000), Whole] = key(
        "critic updates for each generator update"
    )
    optimizer: Literal["muon", "adam", "rmsprop"] = key(
        "muon: orthogonalised steps for matrices, else Adam"
    )
    lr: Positive = key("the learning rate")
    generator_lr_factor: Positive = key(
        "the generator's learning rate, as a multiple of lr", default=1.0
    )
    betas: tuple[BelowOne, BelowOne] = key(
        "Adam's betas; under muon, for biases and thin layers",
        title="two numbers from 0 to below 1",
    )
    weight_decay: NotNegative = key(
        "each step shrinks the weights by lr times this; not under rmsprop"
    )
    decay: Share = key(
        "the last share of the run, over which the learning rate falls linearly to 0"
    )
    settle: Share = key(
        "the share of lr at which decay stops lowering the critic's learning rate; from there the "
        "generator's falls with the cube of the iterations left. 0: both fall linearly to 0",
        default=0.0,
    )
    average: BelowOne = key("the decay of the generator's EMA, which samples come from; 0: no EMA")
    average_span: Annotated[Number, Field(gt=0, le=1)] = key(
        "the EMA averages over at most about this share of the run so far",
        title="a number above 0, and at most 1",
        default=0.1,
    )
    augment: tuple[Literal["flip", "color", "shift"], ...] = key(
        "flip mirrors real images; color and shift change all that the critic sees",
        title="a list out of flip, color and shift, such as [flip,shift], or []",
        default=(),
    )


class LossConfig(Open):
    name: str = key("the loss; choose it with loss=NAME", title="a name")
    target: str | None = key(
        "the loss's class, such as one of your own. null: the class of loss.name",
        alias="_target_",
        title="MODULE.CLASS, or null",
        default=None,
    )
    penalty_weight: NotNegative | None = key(
        "the penalty's weight", title="a number of at least 0, or null"
    )
    clip: Positive | None = key(
        "for clip: the bound on the critic's weights", title="a number above 0, or null"
    )
    tuned: Flag = key("take the penalty's shortcut; false gives the same gradients, more slowly")

    @property
    def keywords(self) -> dict[str, Any]:
        """The keywords that the loss's class is offered."""
        named = {"penalty_weight": self.penalty_weight, "clip": self.clip}
        return {k: v for k, v in named.items() if v is not None} | (self.model_extra or {})


class ModelConfig(Section):
    generator: Network = key("the generator's class and keywords; norm is none, group or batch")
    critic: Network = key(
        "the critic's class and keywords; norm is none, group, spectral, or without a penalty batch"
    )
    latent_size: Annotated[int, _between(1, 65_536), Whole] = key("the length of a latent")
    conditional: Flag = key("train on the labels, to draw a chosen class")
    pixel_range: Annotated[tuple[Number, Number], _require(lambda r: r in ((0, 1), (-1, 1)))] = key(
        "the generator's output range; detected automatically if it ends in a sigmoid or a tanh",
        title="[0,1] or [-1,1]",
    )


class DataConfig(Open):
    name: Literal["mnist", "fashion_mnist", "cifar10", "folder", "array", "dataset"] = key(
        "choose it with data=NAME"
    )
    target: str | None = key(
        "for dataset: a class or function that gives a map-style Dataset",
        alias="_target_",
        title="MODULE.NAME, or null",
        default=None,
    )
    root: Text | None = key(
        "where the files are. null: the cache, or a download", title="a path, or null"
    )
    test_root: Text | None = key(
        "held-out pictures for the quality metrics, in the same form as root",
        title="a path, or null",
        default=None,
    )
    download: Flag = key("allow a download when data.root is null and the cache is empty")
    size: Side | Size = key(
        "what images are resized and cropped to; not for mnist and fashion_mnist",
        title="a side from 16 to 256, or [height,width]",
    )
    channels: Annotated[int, _between(1, MAX_CHANNELS)] | None = key(
        "null: what the data has. 1 and 3 convert between grey and colour, and 4 keeps "
        "transparency; not for mnist and fashion_mnist",
        title=f"a whole number from 1 to {MAX_CHANNELS}, or null",
    )
    range: Span | Annotated[tuple[Span, ...], Field(min_length=1)] | None = key(
        "the values that are black and white, in images of more than 8 bits and in floats. "
        "null: [0,1] for floats within that, else the set's lowest and highest",
        title="[low,high] with low below high, a list with one of those for each channel, or null",
        default=None,
    )
    skip_corrupt: Flag = key("list unreadable images and continue without them")


class LogConfig(Section):
    every: Count = key("iterations between logged costs")
    sample_every: Natural = key("iterations between sample grids; 0: none")
    evaluate_every: Natural | Literal["auto"] = key(
        "iterations between quality metrics; 0: none. auto: a ninth of the run, with fewer samples "
        "until the end",
        title="a whole number of at least 0, or auto",
    )
    evaluate_samples: Annotated[int, _between(10), Whole] = key(
        "the most samples that the quality metrics use"
    )
    feature_model: Text = key("the Hugging Face model, or its folder, that scores all but MNIST")
    gradients: Flag = key("keep a running average of each channel's gradient")


class CheckpointConfig(Section):
    every: Count = key("iterations between checkpoints")
    keep: Natural = key("numbered checkpoints kept beside last.pt and best.pt")


class CudaConfig(Section):
    tf32: Flag = key("let float32 products round to TF32, which is quicker; off in exact mode")
    autotune: Flag = key(
        "let cuDNN time its algorithms, so that a run is not reproducible; off in exact mode"
    )


class Config(Section):
    parallel: ParallelConfig
    train: TrainConfig
    loss: LossConfig
    model: ModelConfig
    data: DataConfig
    log: LogConfig
    checkpoint: CheckpointConfig
    cuda: CudaConfig
    seed: Natural = key("the seed of the initial weights and of every random draw")
    device: Literal["auto", "cpu", "cuda", "mps"] = key("auto: a GPU if there is one")
    precision: Literal["fp32", "fp64", "bf16", "fp16"] = key("the precision of the arithmetic")
    threads: Annotated[int, _between(1, 1024), Whole] | None = key(
        "CPU threads for each worker. null: an equal share of the cores",
        title="a whole number from 1 to 1,024, or null",
    )
    compile: Flag | Literal["auto"] = key(
        "run a whole iteration as one graph, in single and ddp. auto: on a GPU, if the run allows",
        title="true, false or auto",
    )
    resume: Text | None = key(
        "a run folder or checkpoint, or auto: resume if hydra.run.dir holds a run",
        title="a run folder, a checkpoint, auto, or null",
    )
    init: Text | None = key(
        "a run folder or checkpoint whose weights start this new run",
        title="a run folder, a checkpoint, or null",
        default=None,
    )
    init_generator: Text | None = key(
        "a file with a state dict, whose weights start the generator of this new run",
        title="a file, or null",
        default=None,
    )
    init_critic: Text | None = key(
        "a file with a state dict, whose weights start the critic of this new run",
        title="a file, or null",
        default=None,
    )
    trust: Flag = key("import the classes that a saved run names")
