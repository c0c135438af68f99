"""Applies the file of the chosen loss, however the loss was chosen.

`loss=r1`, `override /loss: r1`, `loss.name` and a shipped class in `loss._target_` all mean
conf/loss/r1.yaml. Its values replace the shipped defaults. They replace the user's values only
after `loss=` on the command line.
"""

from collections.abc import Callable
from dataclasses import replace

from omegaconf import DictConfig, OmegaConf

from wgan.config import classes
from wgan.config.provenance import ConfigFile, Provenance
from wgan.config.schema import Config
from wgan.config.source import loss_files
from wgan.config.validate import SHIPPED_LOSSES, parse, to_dict
from wgan.config.values import key_of, with_values

NAME, TARGET = "loss.name", "loss._target_"
DEFAULT_LOSS = "gp"


def apply_loss_choice(config: DictConfig, provenance: Provenance) -> Provenance:
    """Change `config` in place, and return its new provenance."""
    if not isinstance(config.get("loss"), DictConfig):
        return provenance
    group = next((file for file in provenance.files if file.name.startswith("loss/")), None)
    typed = "loss" in provenance.groups
    # conf/config.yaml lists the loss first, since Hydra lets only later files override a group.
    if group and any(f.name == "config" and f.owner == "shipped" for f in provenance.files):
        provenance = _apply(config, provenance, group, lambda f: typed or _has_shipped_values(f))
    return _apply_named_file(config, provenance, group if typed else None)


def _has_shipped_values(file: ConfigFile) -> bool:
    """Whether the file is shipped and looks unedited. No shipped recipe has `override /loss`."""
    return file.owner == "shipped" and (file.name == "config" or "loss" not in file.groups)


def _apply_named_file(
    config: DictConfig, provenance: Provenance, typed_group: ConfigFile | None
) -> Provenance:
    """Apply the file that `loss.name` or `loss._target_` means, whichever was set last."""
    name, target = (
        OmegaConf.select(config, key, throw_on_resolution_failure=False) for key in (NAME, TARGET)
    )
    chooser, keys = _last_choice(provenance, typed_group)
    files = loss_files()
    if target and TARGET in keys:
        if not str(target).startswith(SHIPPED_LOSSES):
            return provenance
        names = [each for each in files if files[each].get(TARGET) == target]
        if name not in names:
            if NAME in keys and str(name) in files:
                return provenance  # the two contradict each other, which `parse` reports
            name = names[0] if names else target
            OmegaConf.update(config, NAME, name, force_add=True)
    if str(name) not in files or (chooser and chooser.owner == "run"):
        return provenance

    file = ConfigFile(f"loss/{name}", "shipped", files[name], ())
    if all(each.name != file.name for each in provenance.files):
        provenance = replace(provenance, files=(file, *provenance.files))
    # A shipped file that names another loss has been edited, so its keys count as the user's.
    edited = chooser.name if chooser and name != DEFAULT_LOSS else None
    provenance = _apply(
        config, provenance, file, lambda f: _has_shipped_values(f) and f.name != edited
    )
    OmegaConf.update(config, TARGET, file.values.get(TARGET), force_add=True)
    return provenance


def _last_choice(
    provenance: Provenance, typed_group: ConfigFile | None
) -> tuple[ConfigFile | None, set[str]]:
    """Return the last file that sets the loss's name or class, and which of the two it sets.

    The file is None if the command line sets them.
    """
    if typed := {NAME, TARGET} & provenance.typed:
        return None, typed
    for file in filter(None, [typed_group, *reversed(provenance.files)]):
        if keys := {NAME, TARGET} & file.values.keys():
            return file, keys
    return None, set()


def _apply(
    config: DictConfig,
    provenance: Provenance,
    loss: ConfigFile,
    replaces: Callable[[ConfigFile], bool],
) -> Provenance:
    """Copy the loss file's values into `config`.

    A typed key keeps its value. So does a key from another file, unless `replaces(file)` is true.
    """
    typed, applied = provenance.typed | set(map(key_of, provenance.overrides)), set()
    for key, value in loss.values.items():
        source = provenance.file_of(key)
        unset = not source or (key.startswith("loss.") and source.values[key] is None)
        if key not in typed and (unset or (source and replaces(source))):
            OmegaConf.update(config, key, value, merge=False, force_add=True)
            applied.add(key)
    applied -= {NAME, TARGET}  # each file's own choice stays on record

    def without_applied(file: ConfigFile) -> ConfigFile:
        values = {key: value for key, value in file.values.items() if key not in applied}
        return file if file.name == loss.name else replace(file, values=values)

    return replace(provenance, files=tuple(map(without_applied, provenance.files)))


def with_inherited_defaults(config: Config, provenance: Provenance) -> Config:
    """Give a user's subclass of a shipped loss the defaults of that loss's file.

    This imports the class, so it cannot be a part of `apply_loss_choice`.
    """
    make = classes.find("loss", str(config.loss.target))
    if classes.is_shipped(str(config.loss.target)) or not (parent := classes.shipped_parent(make)):
        return config
    target = SHIPPED_LOSSES + parent.__name__
    values = next((file for file in loss_files().values() if file.get(TARGET) == target), {})
    inherited = {
        key: value
        for key, value in values.items()
        if key not in provenance.chosen
        if not key.startswith("loss.") or classes.requires(make, key.removeprefix("loss."))
    }
    return parse(with_values(to_dict(config), inherited))
