"""Decides which keywords of a config reach the classes that it names."""

from collections.abc import Iterable
from typing import Any

from wgan import UserError
from wgan.config import classes
from wgan.config.nested import RECURSIVE, targets_in
from wgan.config.provenance import Provenance
from wgan.config.schema import Config
from wgan.config.validate import parse, to_dict
from wgan.config.values import with_values


def class_nodes(config: Config) -> dict[str, tuple[str, dict[str, Any]]]:
    """Return the `_target_` and the keywords of each section that names a class."""
    nodes = {"loss": (str(config.loss.target), config.loss.keywords)}
    for role in "generator", "critic":
        keywords = dict(getattr(config.model, role))
        nodes[f"model.{role}"] = keywords.pop("_target_"), keywords
    if config.data.target:
        root = {"root": config.data.root} if config.data.root else {}
        nodes["data"] = config.data.target, root | (config.data.model_extra or {})
    return nodes


def is_among(key: str, keys: Iterable[str]) -> bool:
    """Whether `keys` has this key, or a key nested below it."""
    return any(f"{other}.".startswith(f"{key}.") for other in keys)


def with_recursive_key(config: Config, provenance: Provenance) -> Config:
    """Add `_recursive_: true` to each node with a nested `_target_`, except a saved config's."""
    values, flags = to_dict(config), {}
    for section in classes.SECTIONS:
        node = classes.node_of(values, section)
        keywords = [name for name, value in node.items() if targets_in(value)]
        saved = any(is_among(f"{section}.{name}", provenance.set_by("run")) for name in keywords)
        if keywords and RECURSIVE not in node and not saved:
            flags[f"{section}.{RECURSIVE}"] = True
    return parse(with_values(values, flags)) if flags else config


def select_keywords(config: Config, provenance: Provenance) -> Config:
    """Drop the keywords that conf/ has for another class, so that a user's keeps its defaults."""
    nodes = class_nodes(config)

    def selected(section: str) -> dict[str, Any]:
        target, keywords = nodes[section]
        return {k: v for k, v in keywords.items() if _is_for(target, section, k, provenance)}

    networks = {
        role: {"_target_": nodes[f"model.{role}"][0]} | selected(f"model.{role}")
        for role in ("generator", "critic")
    }
    for role, node in networks.items():
        _require_accepted(f"model.{role}", node)
    loss = config.loss
    if not classes.is_shipped(str(loss.target)):  # a shipped loss ignores what it does not take
        fixed = {"name": loss.name, "_target_": loss.target, "tuned": loss.tuned, "clip": loss.clip}
        loss = loss.model_validate({"penalty_weight": None} | fixed | selected("loss"))
    return config.replace(model=config.model.replace(**networks), loss=loss)


def _is_for(target: str, section: str, keyword: str, provenance: Provenance) -> bool:
    key, make = f"{section}.{keyword}", classes.find(section, target)
    if keyword == RECURSIVE or is_among(key, provenance.chosen):
        return True
    its_files = [f for f in provenance.files if f.values.get(f"{section}._target_") == target]
    beside_target = any(is_among(key, file.values) for file in its_files)
    is_default = is_among(key, provenance.set_by("shipped"))
    if classes.is_shipped(target) or beside_target or not is_default:
        return classes.accepts(make, keyword)
    return classes.requires(make, keyword)


def _require_accepted(section: str, node: dict[str, Any]) -> None:
    target = node["_target_"]
    for keyword in node.keys() - {"_target_", RECURSIVE} if classes.is_shipped(target) else ():
        if not classes.accepts(classes.find(section, target), keyword):
            raise UserError(
                f"{section}.{keyword} is no keyword of {target}. Remove it: '~{section}.{keyword}'."
            )
