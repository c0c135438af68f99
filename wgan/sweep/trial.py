"""One trial of a sweep: how its end affects the other trials, and what a search minimises."""

import math
import multiprocessing
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from types import FrameType
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from wgan import UserError
from wgan.config.schema import PHOTO_CHANNELS
from wgan.sweep import hooks, submitit
from wgan.system import cluster, errors, stop
from wgan.system.machine import usable_cores


def run_trial(run: Callable[[], dict[str, Any]], config: DictConfig) -> float | None:
    """Call `run`, which returns the trial's summary. Return the value that a search minimises."""
    pool = multiprocessing.parent_process()  # there is one if trials run side by side
    if pool and pool.pid:
        stop.exit_with_parent(pool.pid)
        stop.listen()
    if stop.received():
        return math.inf
    number, submitted = HydraConfig.get().job.num, hooks.is_submitted(HydraConfig.get())
    try:
        summary = run()
    except Exception as error:
        if submitted:
            submitit.fail(number, error)
        errors.report(error)
        # Hydra runs the other trials, and raises this at the end.
        raise UserError(f"trial {number} of the sweep failed; its error is above.") from None

    interrupted = summary["status"] == "interrupted"
    if submitted:
        # The other tasks exit normally. If one failed first, SLURM might kill this one too soon.
        if interrupted and cluster.is_first_rank():
            submitit.requeue(number)
            sys.exit(stop.exit_status())
    elif not pool and (interrupted or stop.received()):
        # In a pool, an exit would kill the other trials before they have saved.
        sys.exit(stop.exit_status())
    return _objective(summary, config)


def forward_signal(number: int, frame: FrameType | None) -> None:
    """Pass a signal to the trials that run side by side. Without any, nothing is training yet."""
    stop.note(number)
    trials = multiprocessing.active_children()
    if not trials:
        raise KeyboardInterrupt
    for trial in trials:
        if trial.pid:
            with suppress(ProcessLookupError):
                os.kill(trial.pid, number)


def slots(_root_: DictConfig) -> int:
    """Return how many trials fit side by side: one for each GPU, or else for each core."""
    import torch

    on_gpus = _root_.get("device") in ("auto", "cuda")
    return (torch.cuda.device_count() if on_gpus else 0) or usable_cores()


def _objective(summary: dict[str, Any], config: DictConfig) -> float | None:
    if summary["status"] != "finished" or summary.get("collapsed"):
        return math.inf
    # Every trial returns the same metric, whether or not its download worked.
    are_photos = summary.get("channels", 3) in PHOTO_CHANNELS
    has_features = config.data.name == "mnist" or (are_photos and find_spec("transformers"))
    name = "frechet_distance_train" if has_features else "sliced_wasserstein"
    if name not in summary["quality"] and hooks.is_search(HydraConfig.get()):
        sys.exit(
            f"Error: this trial has no {name}, so the search has nothing to minimise. It needs "
            "log.evaluate_every above 0 and, except on MNIST, a log.feature_model that loads."
        )
    return summary["quality"].get(name)
