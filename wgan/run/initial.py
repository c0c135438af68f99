"""`init`: which of another run's weights start this one."""

from dataclasses import replace
from pathlib import Path

from torch import Tensor

from wgan import UserError, classes
from wgan.config import Config
from wgan.data import DataInfo
from wgan.networks.build import ROLES
from wgan.prepare import build_networks
from wgan.run.folder import read_checkpoint
from wgan.run.saved import locate

Weights = dict[str, Tensor]  # by names such as critic.0.weight


def initial_weights(config: Config, data: DataInfo) -> tuple[Weights, list[str]]:
    """And lines for the log. The parent's classes are never imported, so it needs no consent."""
    path = locate(Path(str(config.init)))
    parent = read_checkpoint(path)
    states = {"generator": parent["averaged_generator"], "critic": parent["critic"]}
    theirs = {f"{role}.{name}": t for role in ROLES for name, t in states[role].items()}

    def weights(class_names: tuple[str, ...]) -> Weights:
        model = config.model.replace(conditional=bool(class_names))
        networks = build_networks(config.replace(model=model), replace(data, classes=class_names))
        states = {role: getattr(networks, role).network.state_dict() for role in ROLES}
        return {f"{role}.{name}": t for role in ROLES for name, t in states[role].items()}

    had = tuple(parent["data"]["classes"]) if parent["config"]["model"]["conditional"] else ()
    has = data.classes if config.model.conditional else ()
    ours, for_classes = weights(has), set()
    if had != has:  # those that are for classes are those that change with their number
        for other in had, has and (*has, "another"):
            for_classes |= _misfits(ours, weights(other))
    way_out = "Give the model, data.size and data.channels that it was trained with."
    if wrong := sorted(_misfits(ours, theirs) - for_classes):
        raise UserError(f"init: these weights of {path} do not fit: {', '.join(wrong)}. {way_out}")
    for role in ROLES:
        was, target = (
            parent["config"]["model"][role]["_target_"],
            getattr(config.model, role)["_target_"],
        )
        if was != target and classes.is_shipped(was) and classes.is_shipped(target):
            raise UserError(
                f"init: the {role}'s weights are for {was}, and not {target}. {way_out}"
            )

    notes = [f"The first weights are those of {path}, at its iteration {parent['iteration']}"]
    if fresh := sorted(for_classes & ours.keys()):
        notes.append(f"The classes differ, so these start afresh: {', '.join(fresh)}")
    return {name: tensor for name, tensor in theirs.items() if name not in for_classes}, notes


def _misfits(a: Weights, b: Weights) -> set[str]:
    return {
        name for name in a | b if name not in a or name not in b or a[name].shape != b[name].shape
    }
