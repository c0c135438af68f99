"""Trials that Hydra's submitit launcher runs, each as a job of its own."""

import atexit
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from wgan import UserError
from wgan.system import cluster, console, errors, stop


def requeue(trial: int) -> None:
    """After the save, give submitit the signals that stopped the run.

    On the first task, its handler of SIGUSR2 requeues the job and exits.
    """
    from submitit.core.utils import UncompletedJobError

    try:
        for number in stop.all_received():
            if callable(signal.getsignal(number)):
                signal.raise_signal(number)
    except UncompletedJobError:
        raise UserError(
            f"trial {trial} reached its time limit and is saved, but has no requeues left. Go on "
            "with resume=auto, and raise hydra.launcher.max_num_timeout or timeout_min."
        ) from None


def fail(trial: int, error: Exception) -> NoReturn:
    """Nobody sees this process's output, so the error goes back to the command in full."""
    message = errors.explain(error)
    console.err.error(f"Error: {message}")
    if cluster.has_peers:  # once submitit has stored the error. An orderly exit would wait for them
        atexit.register(os._exit, 1)
    logs = f"\nEach task's log is in {os.environ['SUBMITIT_FOLDER']}" * errors.lost_peer(error)
    raise UserError(f"trial {trial} of the sweep failed: {message}{logs}") from None


@contextmanager
def plain_errors() -> Iterator[None]:
    """submitit's own errors, in the command that submits and waits."""
    try:
        yield
    except RuntimeError as error:
        if not type(error).__module__.startswith("submitit"):
            raise
        raise UserError(f"submitit could not run the sweep: {error}") from None
