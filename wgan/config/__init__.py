"""The typed config: checked once, at the edge, and frozen."""

from wgan.config.schema import Config
from wgan.config.validate import flatten, parse, to_dict

__all__ = ["Config", "flatten", "parse", "to_dict"]
