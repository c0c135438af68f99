"""Quality figures: how close generated images are to real ones."""

from wgan.quality.judge import Judge, Unavailable, scored_during_training

__all__ = ["Judge", "Unavailable", "scored_during_training"]
