"""`wgan train`: one run, or a sweep of them, as a Hydra application."""

import math
import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from types import FrameType

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from wgan import stop
from wgan.commands import faults, overrides
from wgan.commands.orphans import exit_with_parent
from wgan.commands.request import Request
from wgan.errors import UserError
from wgan.machine import usable_cores

USAGE = """\
Usage: python train.py [KEY=VALUE ...]      one run; the same as `wgan train`
       python train.py -m KEY=A,B ...       a sweep
       python train.py --cfg job ...        print the config; --hydra-help lists Hydra's flags"""
DIVERGED = 3


def main(arguments: list[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(overrides.help_text(USAGE))
        return 0
    if "TORCHELASTIC_RUN_ID" in os.environ:
        exit_with_parent(os.getppid())
    OmegaConf.register_new_resolver("wgan.slots", _slots, replace=True)
    application = hydra.main(str(overrides.CONF), "config", version_base="1.3")(_trial)
    before, sys.argv = sys.argv, [sys.argv[0], *map(overrides.quoted, arguments)]
    try:
        with stop.handlers_restored(), overrides.plain_errors():
            for number in stop.SIGNALS:
                signal.signal(number, _pass_on)
            application()
    finally:
        sys.argv = before
    return _interrupted() if stop.received() else 0


def _trial(config: DictConfig) -> float | None:
    """One run. Returns its Fréchet distance, which is what a search minimises."""
    runtime = HydraConfig.get()
    sweeping = runtime.mode == RunMode.MULTIRUN
    pool = multiprocessing.parent_process()  # set where trials run side by side
    if pool and pool.pid:
        exit_with_parent(pool.pid)
        stop.listen()
    if stop.received():
        return math.inf

    values, given = overrides.as_dict(config), list(runtime.overrides.task)
    request = Request(
        values=values,
        chosen=overrides.chosen_keys(values, given)
        if values.get("resume") is not None
        else frozenset(),
        overrides=tuple(given),
        folder=Path(runtime.runtime.output_dir),
        # The default name has the microsecond in it, so that no other run or rank has the same.
        folder_is_named=sweeping or "%f" not in OmegaConf.to_container(runtime.run)["dir"],  # type: ignore[index,call-overload]
        sweeping=sweeping,
    )
    try:
        request.check()
        from wgan.commands.start import start  # only now: a typo need not wait for torch

        summary = start(request)
    except UserError as error:
        if sweeping:  # Hydra goes on, and raises the first error again at the end
            print(f"Trial {runtime.job.num} failed: {faults.explain(error)}", file=sys.stderr)
        raise
    finally:
        request.remove_unused_folder()

    if (summary["status"] == "interrupted" or (sweeping and stop.received())) and not pool:
        sys.exit(_interrupted())  # not an Exception, which a sweep would take for one bad trial
    if summary["status"] == "diverged" and not sweeping:
        sys.exit(DIVERGED)
    return (
        summary["quality"].get("frechet_distance") if summary["status"] == "finished" else math.inf
    )


def _pass_on(number: int, frame: FrameType | None) -> None:
    """Trials that run side by side must get to save. With none, nothing is training yet."""
    trials = multiprocessing.active_children()
    if not trials:
        raise KeyboardInterrupt
    stop.note(number)
    for trial in trials:
        with suppress(ProcessLookupError):
            os.kill(trial.pid or 0, number)


def _interrupted() -> int:
    return 128 + (stop.received() or signal.SIGTERM)


def _slots() -> int:
    """How many trials fit side by side: one for each GPU, or else for each core."""
    import torch

    return torch.cuda.device_count() or usable_cores()
