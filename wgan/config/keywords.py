"""Decides which keywords of a config reach the networks' and the loss's classes."""

from wgan import UserError
from wgan.config import classes
from wgan.config.provenance import Provenance
from wgan.config.schema import Config


def select_keywords(config: Config, provenance: Provenance) -> Config:
    """The keywords in conf/ are for our classes. The user's keeps its own defaults."""
    nodes, chosen = {}, provenance.chosen
    for role in "generator", "critic":
        node, section = getattr(config.model, role), f"model.{role}"
        make, shipped = (
            classes.find(section, node["_target_"]),
            classes.is_shipped(node["_target_"]),
        )
        wanted = classes.accepts if shipped else classes.requires
        typed = {key.split(".")[2] for key in chosen if key.startswith(f"{section}.")}
        nodes[role] = {
            k: v for k, v in node.items() if k in ("_target_", *typed) or wanted(make, k)
        }
        for key in nodes[role].keys() - {"_target_"}:
            if shipped and not classes.accepts(make, key):
                raise UserError(
                    f"{section}.{key} is no keyword of {node['_target_']}. "
                    f"Remove it: '~{section}.{key}'."
                )
    loss = config.loss
    ours = not classes.is_shipped(str(loss.target)) and "loss.penalty_weight" not in chosen
    if ours and not classes.requires(classes.find("loss", str(loss.target)), "penalty_weight"):
        loss = loss.replace(penalty_weight=None)
    return config.replace(model=config.model.replace(**nodes), loss=loss)
