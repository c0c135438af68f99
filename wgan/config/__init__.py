"""The typed config: checked once, at the edge, and frozen."""

from wgan.config.parse import flatten, parse, to_dict
from wgan.config.schema import Config

__all__ = ["Config", "flatten", "parse", "to_dict"]
