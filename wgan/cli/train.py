"""`wgan train`: one run, or a sweep of them, as a Hydra application."""

import math
import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from types import FrameType
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import env_override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from wgan import UserError
from wgan.cli.help import help_text
from wgan.config import flatten, parse
from wgan.config.compose import Command, as_dict, is_named, plain_errors
from wgan.config.source import our_source
from wgan.sweep import hooks, submitit
from wgan.system import cluster, console, errors, files, stop

USAGE = """\
Usage: python train.py [KEY=VALUE ...]      the same as `wgan train`

Examples:
  python train.py                                  digits, in a new folder under outputs/
  python train.py experiment=smoke                 a whole run in seconds
  python train.py parallel=ddp                     the same experiment on every device
  python train.py data=folder data.root=photos     your own pictures
  python train.py loss._target_=my_file.MyLoss     your own loss
  python train.py resume=outputs/RUN               go on
  python train.py -m train.lr=1e-3,4e-3 seed=0,1   a sweep
  python train.py --cfg job                        print the config
  python train.py --hydra-help                     Hydra's other flags"""


def main(arguments: list[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(help_text(USAGE))
        return 0
    if "TORCHELASTIC_RUN_ID" in os.environ:
        stop.exit_with_parent(os.getppid())
    command, script = Command.of(arguments), Path(sys.argv[0])
    program = ("python", str(script)) if script.name == "train.py" else ("wgan", "train")
    hooks.check_words(command)
    OmegaConf.register_new_resolver("wgan.slots", hooks.slots, replace=True)

    def task(config: DictConfig) -> float | None:
        is_trial = HydraConfig.get().mode == RunMode.MULTIRUN
        return (_trial if is_trial else _one_run)(config, command, program)

    before, sys.argv = sys.argv, [sys.argv[0], *command.for_hydra()]
    try:
        with (
            stop.handled(_pass_on, stop.signals()),
            hooks.watching(command),
            our_source(),
            env_override({"HYDRA_FULL_ERROR": "1"}),  # it raises its errors, and prints none
            plain_errors(command.overrides),
            submitit.plain_errors(),
        ):
            hydra.main(None, version_base="1.3")(task)()
    except ValueError as error:  # Hydra's or a plugin's, since runs report their own
        raise UserError(
            f"Hydra cannot run this: {str(error).rstrip('.')}. "
            "Check the flags, a sweep's ranges, and the hydra.* keys."
        ) from None
    finally:
        sys.argv = before
    return _interrupted() if stop.received() else 0


def _one_run(config: DictConfig, command: Command, program: tuple[str, ...]) -> None:
    console.output_is_result = False
    try:
        status = _run(config, command, program)["status"]
    except Exception as error:
        errors.fail(error)
    sys.exit({"finished": 0, "diverged": errors.DIVERGED, "interrupted": _interrupted()}[status])


def _trial(config: DictConfig, command: Command, program: tuple[str, ...]) -> float | None:
    """One run of a sweep. Returns what a search minimises."""
    pool = multiprocessing.parent_process()  # set where trials run side by side
    if pool and pool.pid:
        stop.exit_with_parent(pool.pid)
        stop.listen()
    if stop.received():
        return math.inf
    number, submitted = HydraConfig.get().job.num, hooks.is_submitted(HydraConfig.get())
    try:
        summary = _run(config, command, program)
    except Exception as error:
        if submitted:
            submitit.fail(number, error)
        # Hydra goes on with the other trials, and raises this at the end.
        errors.report(error)
        raise UserError(f"trial {number} of the sweep failed; its error is above.") from None
    interrupted = summary["status"] == "interrupted"
    if submitted:
        if interrupted and cluster.is_first_rank():  # SLURM may end it if another task fails first
            submitit.requeue(number)
            sys.exit(_interrupted())
    # A pool would answer an exit by killing the other trials, before they have saved.
    elif not pool and (interrupted or stop.received()):
        sys.exit(_interrupted())
    if summary["status"] != "finished" or summary.get("collapsed"):
        return math.inf
    # The same figure for every trial, whether or not a download worked for this one.
    in_features = config.data.name == "mnist" or find_spec("transformers")
    name = "frechet_distance_train" if in_features else "sliced_wasserstein"
    if name not in summary["quality"] and hooks.is_search(HydraConfig.get()):
        sys.exit(
            f"Error: this trial has no {name}, so the search has nothing to minimise. It needs "
            "log.evaluate_every above 0, and but for MNIST a log.feature_model that loads."
        )
    return summary["quality"].get(name)


def _run(config: DictConfig, command: Command, program: tuple[str, ...]) -> dict[str, Any]:
    console.set_up()
    runtime: Any = HydraConfig.get()
    os.chdir(runtime.runtime.cwd)  # after hydra.job.chdir too, paths are from where the user is
    unresolved, folder = as_dict(runtime, resolve=False), Path(runtime.runtime.output_dir)
    swept = hooks.swept_keys(command, runtime) if runtime.mode == RunMode.MULTIRUN else None
    numbered = swept is not None and hooks.is_numbered(runtime)
    named = swept is not None or is_named(unresolved)
    with files.no_empty_folders(folder, hooks.Hooks.new_folders if swept is None else [folder]):
        ddp = flatten(as_dict(config, resolve=False)).get("parallel.name") == "ddp"
        if not named and not cluster.is_first_rank() and (ddp or cluster.under_torchrun()):
            folder.rmdir()  # at once, in case this worker is killed
        searched = [word for word in command.overrides if word.startswith("hydra.searchpath")]
        with plain_errors():
            asked = command.compose([*searched, *unresolved["overrides"]["task"]])
            asked = replace(asked, values=as_dict(config))
        if asked.values.get("resume") is None:
            parse(asked.values)  # a typo need not wait for torch
        from wgan.run.resume import Request
        from wgan.start import start

        return start(Request(command, asked, folder, named, swept, numbered, program))[0]


def _pass_on(number: int, frame: FrameType | None) -> None:
    """Trials that run side by side must get to save. With none, nothing is training yet."""
    stop.note(number)
    trials = multiprocessing.active_children()
    if not trials:
        raise KeyboardInterrupt
    for trial in trials:
        if trial.pid:
            with suppress(ProcessLookupError):
                os.kill(trial.pid, number)


def _interrupted() -> int:
    return 128 + (stop.received() or signal.SIGTERM)
