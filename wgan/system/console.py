"""Messages on stdout and stderr. They go through `logging`, so a failed write stops no run."""

import errno
import logging
import os
import sys
from contextlib import suppress
from typing import TextIO

from tqdm import tqdm

READER_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EIO)  # from a pipe, a socket, a terminal

out = logging.getLogger("wgan.stdout")
err = logging.getLogger("wgan.stderr")
lost_output = False  # whether output that somebody wants could not be written, as on a full disk
output_is_result = True  # not for a training command, whose lines are in train.log too
_owns_streams = False


class Handler(logging.StreamHandler[TextIO]):
    """Writes above any progress bar, and drops a line that cannot be written."""

    def emit(self, record: logging.LogRecord) -> None:
        # Looked up for each line, since a notebook or a caller may have replaced the streams.
        stream = sys.stderr if record.name == err.name else sys.stdout
        try:
            tqdm.write(self.format(record), stream)
            stream.flush()
        except OSError as error:
            _give_up(stream, error)

    def flush(self) -> None:
        """`emit` has flushed already."""


def set_up() -> None:
    """For a process that belongs to wgan: a command, a worker or a sweep's trial."""
    global _owns_streams
    _owns_streams = True
    for logger in out, err:
        logger.disabled = False  # Hydra's logging configs can disable every logger
    for descriptor, name in (1, "stdout"), (2, "stderr"):
        if getattr(sys, name) is None:  # closed, so the next file opened would take its number
            _discard(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w", errors="replace", closefd=False))


def flush() -> None:
    """Write what `print` has buffered. A failure at exit would change the exit status."""
    try:
        sys.stdout.flush()
    except OSError as error:
        _give_up(sys.stdout, error)


def _give_up(stream: TextIO, error: OSError) -> None:
    global lost_output
    if error.errno not in READER_GONE and not lost_output:
        lost_output = True
        with suppress(OSError):
            warning = f"WARNING: output is being lost: {error.strerror}. Send it elsewhere.\n"
            os.write(2, warning.encode())
    if _owns_streams:  # so that later writes by libraries, and the flush at exit, do not fail
        _discard(stream.fileno())


def _discard(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    os.set_inheritable(descriptor, True)


for _logger in out, err:
    _logger.addHandler(Handler())
    _logger.setLevel(logging.INFO)
    _logger.propagate = False
