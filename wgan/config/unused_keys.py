"""Keys that have no effect beside the others. Typed on the command line, they are refused."""

from collections.abc import Collection, Iterator

from wgan.config import classes
from wgan.config.schema import Config


def unused_keys(config: Config, typed: Collection[str]) -> dict[str, str]:
    """Those of `typed` that do nothing in this config, each with the reason. It imports classes."""
    reasons = dict(_by_value(config)) | dict(_by_class(config, typed))
    return {key: reasons[key] for key in sorted(typed) if key in reasons}


def _by_value(config: Config) -> Iterator[tuple[str, str]]:
    train, data, generator = config.train, config.data, config.model.generator
    if train.optimizer == "rmsprop":
        yield "train.betas", "RMSprop has no betas"
        yield "train.weight_decay", "RMSprop runs without weight decay"
    if not train.decay and train.settle:
        yield "train.settle", "with train.decay=0 the rate never falls"
    if not train.average:
        yield "train.average_span", "train.average=0 turns the average off"
    if (
        config.model.conditional
        and generator.get("modes")
        and classes.is_shipped(generator["_target_"])
    ):
        yield "model.generator.modes", "a conditional model has its label in place of a mode code"
    if data.name == "mnist":
        yield "log.feature_model", "MNIST is scored by the shipped classifier"
    if data.name in ("mnist", "fashion_mnist", "cifar10"):
        for key in "range", "skip_corrupt":
            if getattr(data, key):
                yield f"data.{key}", f"{data.name} is a fixed set of 8-bit images"


def _by_class(config: Config, typed: Collection[str]) -> Iterator[tuple[str, str]]:
    loss, data, model = config.loss, config.data, config.model
    nodes = {
        "model.generator": (model.generator["_target_"], model.generator.keys() - {"_target_"}),
        "model.critic": (model.critic["_target_"], model.critic.keys() - {"_target_"}),
        "loss": (loss.target, {"penalty_weight", "clip", *(loss.model_extra or ())}),
        "data": (data.target, {"root", *(data.model_extra or ())} if data.target else set()),
    }
    for section, (target, keywords) in nodes.items():
        for key in typed:
            keyword = key.removeprefix(f"{section}.").partition(".")[0]
            is_keyword = key.startswith(f"{section}.") and keyword in keywords
            if is_keyword and not classes.accepts(classes.find(section, str(target)), keyword):
                yield key, f"{target} has no such keyword"
