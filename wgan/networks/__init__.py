"""The networks that ship with the package. A config's `_target_` may name each of these."""

from wgan.networks.presets import (
    Critic,
    DeepCritic,
    DeepGenerator,
    Generator,
    PaperCritic,
    PaperGenerator,
    PhotoCritic,
    PhotoGenerator,
    SharpGenerator,
    WideCritic,
    WideGenerator,
)
from wgan.networks.resnet import ResNetCritic, ResNetGenerator

__all__ = [
    "Critic",
    "DeepCritic",
    "DeepGenerator",
    "Generator",
    "PaperCritic",
    "PaperGenerator",
    "PhotoCritic",
    "PhotoGenerator",
    "ResNetCritic",
    "ResNetGenerator",
    "SharpGenerator",
    "WideCritic",
    "WideGenerator",
]
