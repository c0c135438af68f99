"""Reports a failure. Only a bug in this package gets a whole traceback."""

import os
import signal
import sys
import time
import traceback
from typing import NoReturn

from wgan import UserError
from wgan.system import cluster, console, stop, user_code
from wgan.system.files import DISK_FULL, obstacle

DIVERGED = 3  # the exit status
OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "std::bad_alloc")
LOST_PEER = ("closed by peer", "reset by peer", "broken pipe", "connection was likely closed")


def lost_peer(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and any(sign in str(error).lower() for sign in LOST_PEER)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(
        sign in str(error).lower() for sign in OUT_OF_MEMORY
    )


def explain(error: BaseException) -> str:
    if isinstance(error, UserError):
        return str(error)
    if lost_peer(error):
        return "another worker has stopped, so this one stops too. Its error says why."
    if is_out_of_memory(error):
        return "out of memory. Take fewer or smaller images, or smaller networks."
    if user_code.lines_of(error):
        return f"your code has raised an exception:\n{user_code.describe(error)}"
    if isinstance(error, OSError) and error.filename:
        if cause := obstacle(error):
            return f"{cause}."
        return f"{error.filename}: {error.strerror}. Check the path, its permissions and the disk."
    if isinstance(error, OSError) and error.errno in DISK_FULL:  # a failed write names no file
        return f"cannot write: {error.strerror}. Free some space, or choose another folder."
    return "an exception was raised:\n" + "".join(traceback.format_exception(error)).rstrip()


def report(error: BaseException) -> None:
    """Print the error. A rank with peers also exits here, which ends the job."""
    later_worker = cluster.under_torchrun() and os.environ.get("LOCAL_RANK", "0") != "0"
    if isinstance(error, UserError) and later_worker:
        # Under torchrun, all workers tend to have the same error. The others wait here, so that the
        # first one prints it and torchrun ends them before they repeat it.
        for number in stop.signals():
            signal.signal(number, signal.SIG_DFL)
        time.sleep(5)
    unsaved = f"\n{stop.NOT_SAVED}" if stop.received() else ""
    console.err.error(f"Error: {explain(error)}{unsaved}")
    if cluster.has_peers or (cluster.under_torchrun() and os.environ["WORLD_SIZE"] != "1"):
        # This rank may have failed alone. It would be out of step with its peers in a sweep's next
        # trial, and an orderly exit would wait for them.
        console.flush()
        os._exit(1)


def fail(error: BaseException) -> NoReturn:
    """Report the error and exit. Hydra would add its own text to an exception, or only warn."""
    report(error)
    sys.exit(1)
