"""Finds the keys that have no effect in a config, so that they can be refused."""

import difflib
import inspect
from collections.abc import Iterator

from wgan.config import classes
from wgan.config.keywords import class_nodes, is_among
from wgan.config.nested import RECURSIVE
from wgan.config.provenance import ConfigFile, Provenance, is_shipped_file
from wgan.config.schema import PUBLISHED_SETS, Config
from wgan.config.source import group_files
from wgan.config.validate import keys


def unused_keys(config: Config, provenance: Provenance, new_run: bool) -> dict[str, str]:
    """Return each typed key without effect, with the reason. This imports the config's classes.

    In a new run, a keyword in a file counts too if no class takes it and conf/ does not know it.
    """
    unused = {key: reason for key, reason in _by_value(config) if key in provenance.typed}
    for section, (target, keywords) in class_nodes(config).items():
        make = classes.find(section, target)
        for keyword in (k for k in keywords if k != RECURSIVE and not classes.accepts(make, k)):
            key, reason = f"{section}.{keyword}", f"{target} has no such keyword"
            for close in difflib.get_close_matches(keyword, inspect.signature(make).parameters, 1):
                reason += f" (did you mean {close}?)"
            if is_among(key, provenance.typed):
                unused[key] = reason
            elif new_run and (file := _file_with_typo(section, target, keyword, provenance)):
                unused[key] = f"{file.name}.yaml sets it, but {reason}"
    return dict(sorted(unused.items()))


def _file_with_typo(
    section: str, target: str, keyword: str, provenance: Provenance
) -> ConfigFile | None:
    """Return the file that sets this keyword, unless it could be meant for another class."""
    key, group = f"{section}.{keyword}", section.partition(".")[0]
    for file in provenance.files:
        is_meant = file.values.get(f"{section}._target_") in (target, None)
        if is_meant and file.owner != "run" and is_among(key, file.values):
            known = [name for name, _ in keys()]
            for name, values in group_files(group).items():
                if is_shipped_file(group, name, values) and f"{group}/{name}" != file.name:
                    known += values
            return None if is_among(key, known) else file
    return None


def _by_value(config: Config) -> Iterator[tuple[str, str]]:
    train, data, generator = config.train, config.data, config.model.generator
    if train.optimizer == "rmsprop":
        yield "train.betas", "RMSprop has no betas"
        yield "train.weight_decay", "RMSprop runs without weight decay"
    if not train.decay and train.settle:
        yield "train.settle", "with train.decay=0 the learning rate never falls"
    if not train.average:
        yield "train.average_span", "train.average=0 turns the EMA off"
    if (
        config.model.conditional
        and generator.get("modes")
        and classes.is_shipped(generator["_target_"])
    ):
        yield "model.generator.modes", "a conditional model has its label in place of a mode code"
    if data.name == "mnist":
        yield "log.feature_model", "MNIST is scored by the shipped classifier"
    if data.name in PUBLISHED_SETS:
        for key in "range", "skip_corrupt":
            if getattr(data, key):
                yield f"data.{key}", f"{data.name} is a fixed set of 8-bit images"
