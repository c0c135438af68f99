"""`wgan train`: one run, or a sweep of them, as a Hydra application."""

import os
import sys
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import env_override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from wgan import UserError
from wgan.cli.help import help_text
from wgan.config import loader, parse
from wgan.config.command import Command
from wgan.config.hydra_errors import plain_errors
from wgan.config.request import Request
from wgan.sweep import hooks, submitit, trial
from wgan.system import cluster, console, errors, files, stop

USAGE = """\
Usage: python train.py [KEY=VALUE ...]      the same as `wgan train`

Examples:
  python train.py                                  digits, in a new folder under outputs/
  python train.py experiment=smoke                 a whole run in seconds
  python train.py parallel=ddp                     the same experiment on every device
  python train.py data=folder data.root=photos     your own pictures
  python train.py loss._target_=my_file.MyLoss     your own loss
  python train.py resume=outputs/RUN               continue a run
  python train.py -m train.lr=1e-3,4e-3 seed=0,1   a sweep
  python train.py --cfg job                        print the config
  python train.py --hydra-help                     Hydra's other flags"""


def main(arguments: list[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        console.out.info(help_text(USAGE))
        return 0
    if "TORCHELASTIC_RUN_ID" in os.environ:
        stop.exit_with_parent(os.getppid())
    script = Path(sys.argv[0])
    program = ("python", str(script)) if script.name == "train.py" else ("wgan", "train")
    command = Command.of(arguments, program)
    hooks.check_words(command)
    OmegaConf.register_new_resolver("wgan.slots", trial.slots, replace=True)

    def task(config: DictConfig) -> float | None:
        """Hydra calls this for the run, or for each trial of the sweep."""
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            return trial.run_trial(lambda: _run(command, config), config)
        try:
            status = _run(command, config)["status"]
        except Exception as error:
            errors.fail(error)
        codes = {"finished": 0, "diverged": errors.DIVERGED, "interrupted": stop.exit_status()}
        sys.exit(codes[status])

    before, sys.argv = sys.argv, [sys.argv[0], *command.hydra_arguments()]
    try:
        with (
            stop.handled(trial.forward_signal, stop.signals()),
            hooks.watching(command),
            loader.installed(),
            env_override({"HYDRA_FULL_ERROR": "1"}),  # Hydra then raises its errors, unprinted
            plain_errors(command.overrides),
            submitit.plain_errors(),
        ):
            hydra.main(None, version_base="1.3")(task)()
    except ValueError as error:  # from Hydra or a plugin, since a run reports its own errors
        raise UserError(
            f"Hydra cannot run this: {str(error).rstrip('.')}. "
            "Check the flags, a sweep's ranges, and the hydra.* keys."
        ) from None
    finally:
        sys.argv = before
    return stop.exit_status() if stop.received() else 0


def _run(command: Command, config: DictConfig) -> dict[str, Any]:
    """Train the job that Hydra has composed, and return its summary."""
    console.set_up()
    console.output_is_result = False
    runtime, is_trial = HydraConfig.get().runtime, HydraConfig.get().mode == RunMode.MULTIRUN
    os.chdir(runtime.cwd)  # paths start at the user's folder, even with hydra.job.chdir
    folder = Path(runtime.output_dir)
    with files.no_empty_folders(folder, [folder] if is_trial else hooks.Hooks.new_folders):
        request = Request.of_hydra_job(command, config)
        joins = request.strategy == "ddp" or cluster.under_torchrun()
        if joins and not (request.named or cluster.is_first_rank()):
            folder.rmdir()  # only rank 0 writes, and this rank may be killed before it can tidy up
        if request.resume is None:
            parse(request.values)  # report a typo now, before the seconds that torch takes to load
        from wgan.start import start

        summary, _ = start(request)
        return summary
