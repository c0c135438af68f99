"""best.pt: the checkpoint with the lowest Fréchet distance."""

import math
from collections.abc import Callable
from itertools import count
from pathlib import Path

from wgan import checkpoint
from wgan.checkpoint import Checkpoint
from wgan.errors import UserError
from wgan.files import replace, writing

Scorer = Callable[[Checkpoint], float | None]


class Best:
    def __init__(self, path: Path, say: Callable[[str], None]) -> None:
        self.path, self.say = path, say
        self.distance: float | None = None

    def offer(self, distance: float, content: Callable[[], bytes], score: Scorer) -> None:
        """An earlier start's is scored afresh: its figure may be from another count of samples."""
        if not self.path.exists():
            self.distance = math.inf
        elif self.distance is None:
            self.distance = self._earlier_distance(score)
        if distance < self.distance:
            replace(self.path, content())
            self.distance = distance

    def set_aside(self, reason: str) -> None:
        """For a file that this run cannot be held against. It may be a model's only copy."""
        if self.path.is_file():
            names = (self.path.with_name(f"earlier_best_{number}.pt") for number in count(1))
            aside = next(name for name in names if not name.exists())
            with writing(aside):
                self.path.rename(aside)
            self.say(f"WARNING: {self.path} {reason}, and is now {aside.name}.")

    def _earlier_distance(self, score: Scorer) -> float:
        try:
            distance = score(checkpoint.read(self.path))
        except UserError:
            distance = None
        if distance is None:
            self.set_aside("cannot be read into this run's generator")
            return math.inf
        return distance
