"""`wgan train`: one run, or a sweep of them, as a Hydra application."""

import math
import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from wgan import faults, stop
from wgan.cli.sweep import advice_on_stop, is_search
from wgan.config import compose as overrides
from wgan.errors import UserError
from wgan.machine import is_first_rank, usable_cores
from wgan.parallel.orphans import exit_with_parent
from wgan.run.request import Request
from wgan.terminal import excuse_lost_output, guard_streams

USAGE = """\
Usage: python train.py [KEY=VALUE ...]      one run; the same as `wgan train`
       python train.py -m KEY=A,B ...       a sweep
       python train.py --cfg job ...        print the config; --hydra-help lists Hydra's flags"""


def main(arguments: list[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(overrides.help_text(USAGE))
        return 0
    if "TORCHELASTIC_RUN_ID" in os.environ:
        exit_with_parent(os.getppid())
    OmegaConf.register_new_resolver("wgan.slots", _slots, replace=True)
    application = hydra.main(str(overrides.CONF), "config", version_base="1.3")(_task)
    before, sys.argv = sys.argv, [sys.argv[0], *overrides.for_hydra(arguments)]
    try:
        with stop.handlers_restored(), advice_on_stop(), overrides.plain_errors():
            for number in stop.SIGNALS:
                signal.signal(number, _pass_on)
            application()
    except ValueError as error:  # Hydra's or a plugin's, since runs report their own
        raise UserError(
            f"Hydra cannot run this: {str(error).rstrip('.')}. "
            "Check the flags, a sweep's ranges, and the hydra.* keys."
        ) from None
    finally:
        sys.argv = before
    return _interrupted() if stop.received() else 0


def _task(config: DictConfig) -> float | None:
    if HydraConfig.get().mode == RunMode.MULTIRUN:
        return _trial(config)
    excuse_lost_output()
    try:
        status = _run(config)["status"]
    except Exception as error:
        faults.fail(error)
    sys.exit({"finished": 0, "diverged": faults.DIVERGED, "interrupted": _interrupted()}[status])


def _trial(config: DictConfig) -> float | None:
    """One run of a sweep. Returns its Fréchet distance, which is what a search minimises."""
    pool = multiprocessing.parent_process()  # set where trials run side by side
    if pool and pool.pid:
        exit_with_parent(pool.pid)
        stop.listen()
        guard_streams()
    if stop.received():
        return math.inf
    try:
        summary = _run(config)
    except Exception as error:
        # Hydra goes on with the other trials, and raises this at the end.
        faults.report(error)
        number = HydraConfig.get().job.num
        raise UserError(f"trial {number} of the sweep failed; its error is above.") from None
    # A pool would answer an exit by killing the other trials, before they have saved.
    if not pool and (summary["status"] == "interrupted" or stop.received()):
        sys.exit(_interrupted())
    if summary["status"] != "finished":
        return math.inf
    if not summary["quality"] and is_search(HydraConfig.get()):
        sys.exit(
            "Error: this trial has no Fréchet distance, so the search has nothing to minimise. "
            "It needs log.evaluate_every above 0, and but for MNIST the extra `pretrained`."
        )
    return summary["quality"].get("frechet_distance")


def _run(config: DictConfig) -> dict[str, Any]:
    runtime = HydraConfig.get()
    unresolved = cast(dict[str, Any], OmegaConf.to_container(runtime))
    # The default name has the microsecond in it, so that no other run or rank has the same.
    sweeping = runtime.mode == RunMode.MULTIRUN
    named = sweeping or "%f" not in str(unresolved["run"]["dir"])
    folder, given = Path(runtime.runtime.output_dir), tuple(unresolved["overrides"]["task"])
    try:
        with overrides.plain_errors():
            values = overrides.as_dict(config)
        request = Request(
            values, overrides.chosen_keys(values, given), given, folder, named, sweeping
        )
        request.check()
        if not named and not is_first_rank():
            _remove_if_unused(folder)  # at once, in case this worker is killed
        from wgan.run.start import start  # only now: a typo need not wait for torch

        return start(request)
    finally:
        if not named:
            _remove_if_unused(folder)


def _remove_if_unused(folder: Path) -> None:
    """Hydra makes a new folder for every start, also one that is refused or goes elsewhere."""
    with suppress(OSError):
        if [path.name for path in folder.iterdir()] == [".lock"]:
            (folder / ".lock").unlink()
        folder.rmdir()


def _pass_on(number: int, frame: FrameType | None) -> None:
    """Trials that run side by side must get to save. With none, nothing is training yet."""
    trials = multiprocessing.active_children()
    if not trials:
        raise KeyboardInterrupt
    stop.note(number)
    for trial in trials:
        if trial.pid:
            with suppress(ProcessLookupError):
                os.kill(trial.pid, number)


def _interrupted() -> int:
    return 128 + (stop.received() or signal.SIGTERM)


def _slots() -> int:
    """How many trials fit side by side: one for each GPU, or else for each core."""
    import torch

    return torch.cuda.device_count() or usable_cores()
