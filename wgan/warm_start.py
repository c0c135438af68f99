"""The weights that start a new run: from another run, or from files with state dicts."""

from dataclasses import replace
from pathlib import Path

from wgan import UserError
from wgan.config import Config, classes
from wgan.core.build import build_networks
from wgan.core.objective import Networks
from wgan.data.dataset import DataInfo
from wgan.networks.build import ROLES
from wgan.networks.weights_file import Weights, read_weights
from wgan.run.checkpoint import Checkpoint, data_info
from wgan.run.folder import read_checkpoint
from wgan.saved import locate


def initial_weights(
    config: Config, data: DataInfo, networks: Networks
) -> tuple[Weights, list[str]]:
    """Return weights by names such as critic.0.weight, and lines for the log."""
    weights, notes = _of_run(config, data) if config.init else ({}, [])
    for role in ROLES:
        if path := getattr(config, key := f"init_{role}"):
            own = getattr(networks, role).network.state_dict()
            weights |= _named({role: read_weights(key, Path(path), own)})
            notes.append(f"The {role} starts from the weights in {path}")
    return weights, notes


def _of_run(config: Config, data: DataInfo) -> tuple[Weights, list[str]]:
    """Choose which weights of the run that `init` names start this run.

    The other run's classes are never imported, so this needs no consent.
    """
    try:
        parent = read_checkpoint(path := locate(Path(str(config.init))))
    except UserError as error:
        raise UserError(f"init: {error} Or start from new weights: init=null.") from None
    theirs = _named({"generator": parent["averaged_generator"], "critic": parent["critic"]})

    def weights(class_names: tuple[str, ...]) -> Weights:
        model = config.model.replace(conditional=bool(class_names))
        networks = build_networks(config.replace(model=model), replace(data, classes=class_names))
        return _named({role: getattr(networks, role).network.state_dict() for role in ROLES})

    had = tuple(parent["data"]["classes"]) if parent["config"]["model"]["conditional"] else ()
    has = data.classes if config.model.conditional else ()
    ours = weights(has)
    _require_fit(config, parent, data, _misfits(weights(had), theirs), path)
    notes = [f"The first weights are those of {path}, at its iteration {parent['iteration']}"]
    if had == has:
        return theirs, notes

    # The class-specific weights are those whose shape changes with the number of classes.
    for_classes = _misfits(weights(has or had), weights((*(has or had), "another")))
    taken: Weights = {}
    for role in ROLES:
        old, new = (
            [n for n in w if n.startswith(role) and n not in for_classes] for w in (theirs, ours)
        )
        # A shipped network has the same last layers with and without labels, under other names.
        shipped = classes.is_shipped(getattr(config.model, role)["_target_"])
        pairs = (
            zip(old[::-1], new[::-1], strict=False)
            if shipped
            else ((n, n) for n in old if n in new)
        )
        for was, name in pairs:
            if theirs[was].shape == ours[name].shape:
                taken[name] = theirs[was]
            elif shipped:  # the first dense layer's inputs are the latent, and then a code
                taken[name] = ours[name]
                taken[name][:, : config.model.latent_size] = theirs[was][
                    :, : config.model.latent_size
                ]
    fresh = ", ".join(sorted(ours.keys() - taken.keys())) or "no weights"
    return taken, [*notes, f"The classes differ, so these start from new weights: {fresh}"]


def _require_fit(
    config: Config, parent: Checkpoint, data: DataInfo, wrong: set[str], path: Path
) -> None:
    advice = (
        "Give the model, data.size and data.channels that it was trained with; "
        "experiment=digits has MNIST's networks."
    )
    if wrong:
        raise UserError(
            f"init: these weights of {path} do not fit: {', '.join(sorted(wrong))}. {advice}"
        )
    for role in ROLES:  # another class may have weights of the same shapes
        was, target = (
            parent["config"]["model"][role]["_target_"],
            getattr(config.model, role)["_target_"],
        )
        if was != target and classes.is_shipped(was) and classes.is_shipped(target):
            raise UserError(f"init: the {role}'s weights are for {was}, and not {target}. {advice}")
    if (shape := data_info(parent).shape) != data.shape and sorted(shape) == sorted(data.shape):
        raise UserError(
            f"init: the weights are for images of {shape}, and not {data.shape}. {advice}"
        )


def _named(states: dict[str, Weights]) -> Weights:
    return {f"{role}.{name}": tensor for role in states for name, tensor in states[role].items()}


def _misfits(a: Weights, b: Weights) -> set[str]:
    return {
        name for name in a | b if name not in a or name not in b or a[name].shape != b[name].shape
    }
