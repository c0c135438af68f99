"""Finds the file in conf/loss/ that `loss.name` or a shipped class in `loss._target_` means."""

from omegaconf import DictConfig, OmegaConf

from wgan.config.provenance import ConfigFile, Provenance
from wgan.config.source import loss_files
from wgan.config.validate import SHIPPED_LOSSES

NAME, TARGET = "loss.name", "loss._target_"


def apply_loss_choice(config: DictConfig, provenance: Provenance) -> Provenance:
    """Change `config` in place so that the loss's name and class agree."""
    if not isinstance(config.get("loss"), DictConfig):
        return provenance
    name, target = (
        OmegaConf.select(config, key, throw_on_resolution_failure=False) for key in (NAME, TARGET)
    )
    chooser, keys = _last_choice(provenance)
    files = loss_files()
    if target and TARGET in keys:
        if not str(target).startswith(SHIPPED_LOSSES):
            return provenance
        names = [each for each in files if files[each].get(TARGET) == target]
        if name not in names:
            if NAME in keys and str(name) in files:
                return provenance  # they contradict each other, which `parse` reports
            name = names[0] if names else target
            OmegaConf.update(config, NAME, name, force_add=True)
    if str(name) not in files or (chooser and chooser.owner == "run"):
        return provenance
    OmegaConf.update(config, TARGET, files[name].get(TARGET), force_add=True)
    return provenance


def _last_choice(provenance: Provenance) -> tuple[ConfigFile | None, set[str]]:
    """Return the last file that sets the loss's name or class, and which of the two it sets.

    The file is None if the command line sets them.
    """
    if typed := {NAME, TARGET} & provenance.typed:
        return None, typed
    for file in reversed(provenance.files):
        if keys := {NAME, TARGET} & file.values.keys():
            return file, keys
    return None, set()
