"""From a command line to a frozen `Config`: `Command`, then `Request`, then `resolve`."""

from wgan.config.schema import Config
from wgan.config.validate import parse, to_dict
from wgan.config.values import flatten

__all__ = ["Config", "flatten", "parse", "to_dict"]
