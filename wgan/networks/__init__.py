"""The networks that ship with the package, and how any network is built, checked and called."""

from wgan.networks.deep import DeepCritic, DeepGenerator
from wgan.networks.fast import Critic, Generator
from wgan.networks.pair import Pair
from wgan.networks.paper import PaperCritic, PaperGenerator
from wgan.networks.wide import SharpGenerator, WideCritic, WideGenerator

__all__ = [
    "Critic",
    "DeepCritic",
    "DeepGenerator",
    "Generator",
    "Pair",
    "PaperCritic",
    "PaperGenerator",
    "SharpGenerator",
    "WideCritic",
    "WideGenerator",
]
