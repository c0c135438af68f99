"""Evaluation during a run: when it happens, where its metrics go, and which model is best."""

import copy
import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from wgan import UserError
from wgan.config import Config
from wgan.metrics.evaluator import Evaluator
from wgan.model import Model
from wgan.networks.build import copy_of
from wgan.run.dashboard import SAMPLES_TAG
from wgan.run.events import Events
from wgan.run.files import Summary
from wgan.run.folder import RunFolder, read_checkpoint

TITLES = {
    "frechet_distance": "Fréchet distance",
    "sliced_wasserstein": "sliced Wasserstein distance",
}
MANY_COPIES = 0.05  # the log reports a copy share that is this far above that of real images


class Schedule(NamedTuple):
    every: int  # iterations; 0 for never
    samples: int


def schedule(config: Config) -> Schedule:
    """Return when to evaluate during training. `auto` gives any run a curve, in little time."""
    log, train = config.log, config.train
    if log.evaluate_every != "auto":
        return Schedule(log.evaluate_every, log.evaluate_samples)
    every = min(max(math.ceil(train.iterations / 9), 10), 1000)
    trained_on = every * train.batch_size * train.critic_steps
    return Schedule(every, min(max(trained_on // 16, 100), log.evaluate_samples))


def record(
    quality: dict[str, float],
    samples: int,
    summary: Summary,
    events: Events,
    say: Callable[[str], None],
) -> None:
    """Add the metrics of this many samples to the summary, TensorBoard and the log.

    A metric that is already recorded for this iteration keeps its value.
    """
    step = summary["iteration"]
    known = current_metrics(summary)
    summary.update(quality=quality | known, quality_iteration=step)
    new = {
        name: v for name, v in quality.items() if name not in known and not name.endswith("_error")
    }
    count = {} if known else {SAMPLES_TAG: samples}
    events.scalars(step, {f"quality/{name}": value for name, value in new.items()} | count)
    if name := next((name for name in TITLES if name in new), None):
        error = f" ± {quality[f'{name}_error']:.2f}" if f"{name}_error" in quality else ""
        real = quality[f"{name}_real"]
        say(f"QUALITY {step}: {TITLES[name]} {quality[name]:.2f}{error} (real images: {real:.2f})")
    if (test := "sliced_wasserstein_test") in new:
        scores = f"{quality[test]:.2f} (training images: {quality[f'{test}_real']:.2f})"
        say(f"HELD OUT {step}: {TITLES['sliced_wasserstein']} {scores}")
    if "copy_share" in new and new["copy_share"] > quality["copy_share_real"] + MANY_COPIES:
        share, real = new["copy_share"], quality["copy_share_real"]
        say(f"COPIES {step}: {share:.0%} of samples are copies (real images: {real:.0%})")


def current_metrics(summary: Summary) -> dict[str, float]:
    """Return the summary's metrics if they are from its last iteration."""
    return summary["quality"] if summary.get("quality_iteration") == summary["iteration"] else {}


def has_final_metrics(summary: Summary) -> bool:
    return "frechet_distance_train" in current_metrics(summary)


class Best:
    """Decides whether a model beats best.pt."""

    def __init__(self, folder: RunFolder, evaluator: Evaluator) -> None:
        self.path, self.evaluator = folder.best, evaluator
        self.lowest: float | None = None

    def is_beaten_by(self, quality: dict[str, float], model: Model) -> bool:
        if not self.path.exists():
            self.lowest = math.inf
        elif self.lowest is None:
            self.lowest = self._score_again(model)
        beaten = quality[self.evaluator.criterion] < self.lowest
        self.lowest = min(self.lowest, quality[self.evaluator.criterion])
        return beaten

    def _score_again(self, like: Model) -> float:
        """Score best.pt again, since an earlier start may have used another number of samples."""
        with suppress(UserError, RuntimeError):  # a damaged best.pt is replaced
            other = copy.copy(like)
            other.generator = copy_of(like.generator)
            state = read_checkpoint(self.path)["averaged_generator"]
            other.generator.generator.network.load_state_dict(state)
            return self.evaluator.score(other)[self.evaluator.criterion]
        return math.inf
