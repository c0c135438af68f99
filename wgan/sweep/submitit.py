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
    """Raise the signals that stopped the run again, for submitit, now that the run is saved.

    On the first task, submitit's handler of SIGUSR2 requeues the job and exits.
    """
    from submitit.core.utils import UncompletedJobError

    try:
        for number in stop.all_received():
            if callable(signal.getsignal(number)):
                signal.raise_signal(number)
    except UncompletedJobError:
        raise UserError(
            f"trial {trial} reached its time limit and is saved, but has no requeues left. Resume "
            "it with resume=auto, and raise hydra.launcher.max_num_timeout or timeout_min."
        ) from None


def fail(trial: int, error: Exception) -> NoReturn:
    """Send a trial's whole error to the submitting command, since nobody reads this output."""
    message = errors.explain(error)
    console.err.error(f"Error: {message}")
    if cluster.has_peers:  # exit once submitit has stored the error, without waiting for the peers
        atexit.register(os._exit, 1)
    logs = f"\nEach task's log is in {os.environ['SUBMITIT_FOLDER']}" * errors.lost_peer(error)
    raise UserError(f"trial {trial} of the sweep failed: {message}{logs}") from None


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn submitit's own errors into a `UserError`, in the command that submits and waits."""
    try:
        yield
    except RuntimeError as error:
        if not type(error).__module__.startswith("submitit"):
            raise
        raise UserError(f"submitit could not run the sweep: {error}") from None
