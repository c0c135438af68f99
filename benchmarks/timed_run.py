"""A real `wgan train`, in this process, with a clock on its steps and its evaluations."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from wgan.cli import train
from wgan.gan import Gan
from wgan.run.recorder import Recorder


@dataclass
class TimedRun:
    seconds: float = 0.0  # from the first step to the end
    stepping: float = 0.0
    evaluating: float = 0.0
    scalars: dict[str, dict[int, float]] = field(default_factory=dict)
    clock: dict[int, float] = field(default_factory=dict)  # seconds of stepping, by iteration


def timed_run(overrides: list[str], folder: Path | None = None) -> TimedRun:
    run = TimedRun()
    starts: list[float] = []
    step, evaluate = Gan.step, Recorder.evaluate

    def timed(function: Callable[..., None], *arguments: Any) -> float:
        start = time.perf_counter()
        function(*arguments)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()  # or queued steps would count as logging
        return time.perf_counter() - start

    def timed_step(gan: Gan) -> None:
        if not starts:
            starts.append(time.perf_counter())
        run.stepping += timed(step, gan)
        run.clock[gan.iteration] = run.stepping

    def timed_evaluate(*arguments: Any) -> None:
        run.evaluating += timed(evaluate, *arguments)

    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.object(Gan, "step", timed_step),
        mock.patch.object(Recorder, "evaluate", timed_evaluate),
        _without_progress(),
    ):
        try:
            train.main([*overrides, f"hydra.run.dir={folder or scratch}"])
        except SystemExit as ended:
            if ended.code:
                raise
        run.seconds = time.perf_counter() - starts[0] if starts else 0.0
        events = EventAccumulator(str(folder or scratch), {"scalars": 0}).Reload()
        for tag in events.Tags()["scalars"]:
            run.scalars[tag] = {event.step: event.value for event in events.Scalars(tag)}
    return run


@contextlib.contextmanager
def _without_progress() -> Iterator[None]:
    """Drop standard output by its descriptor, which ddp's workers inherit. Errors still show."""
    sys.stdout.flush()
    kept = os.dup(1)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)
