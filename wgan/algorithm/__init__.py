"""One WGAN iteration, and the state that it moves forward."""

from wgan.algorithm.gan import Gan

__all__ = ["Gan"]
