"""Who set each key: the command line, a file of the user's, a saved run, or a shipped file.

Nothing outside this package asks.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from wgan.config.validate import SHIPPED_LOSSES

Owner = Literal["shipped", "user", "run"]

# The files that ship in conf/, by group. Any other file, also in conf/, is the user's own.
SHIPPED = {
    "": ("config",),
    "parallel": ("ddp", "dp", "single"),
    "recipe": ("photos",),
    "sweep": ("optuna", "side_by_side"),
    "data": ("array", "cifar10", "dataset", "fashion_mnist", "folder", "mnist"),
    "experiment": (
        "digits",
        "large_batch",
        "paper",
        "paper_cifar10",
        "photos",
        "photos_gpu",
        "smoke",
    ),
    "model": ("deep", "fast", "paper", "photo", "resnet", "sharp", "wide"),
}


def is_shipped_file(group: str, choice: str, values: dict[str, Any]) -> bool:
    """Whether this file of conf/ is shipped. A loss needs no listing if its class is in wgan."""
    if group == "loss":
        in_package = str(values.get("loss._target_")).startswith(SHIPPED_LOSSES)
        return in_package and values.get("loss.name") == choice
    return choice in SHIPPED.get(group, ())


@dataclass(frozen=True)
class ConfigFile:
    name: str  # such as experiment/smoke
    owner: Owner
    values: dict[str, Any]  # by dotted key
    groups: tuple[str, ...]  # the groups that its defaults list chooses from


@dataclass(frozen=True)
class Provenance:
    files: tuple[ConfigFile, ...]  # a later file wins
    overrides: tuple[str, ...]  # the command line, without Hydra's own keys
    groups: dict[str, str]  # the groups that the command line chooses, such as model: deep
    typed: frozenset[str]  # the keys that the command line sets by name

    def file_of(self, key: str) -> ConfigFile | None:
        """Return the file that a key's value comes from. A typed key has none."""
        setters = [file for file in self.files if key in file.values]
        return setters[-1] if setters and key not in self.typed else None

    def set_by(self, owner: Owner) -> frozenset[str]:
        """Return the keys whose value comes from a file of that owner."""
        last = {key: file.owner for file in self.files for key in file.values}
        return frozenset(key for key in last if last[key] == owner) - self.typed

    @cached_property
    def chosen(self) -> frozenset[str]:
        """The keys whose value is not a shipped default."""
        return self.typed | self.set_by("user") | self.set_by("run")

    @cached_property
    def own_files(self) -> dict[str, list[str]]:
        """Each file's keys, if any file is the user's. A resume uses them to find deleted lines."""
        if all(file.owner == "shipped" for file in self.files):
            return {}
        return {file.name: list(file.values) for file in self.files}
