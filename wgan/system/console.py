"""Standard output and error: streams whose failure cannot stop the work, and aligned columns."""

import errno
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TextIO

READER_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EIO)  # a pipe, a socket, a terminal


class _Outlet(io.FileIO):
    """Drops what it cannot write. A process warns once, unless nobody reads any more."""

    failed = excused = False

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in READER_GONE and not _Outlet.failed:
                _Outlet.failed = True
                warning = f"WARNING: output is being lost: {error.strerror}. Send it elsewhere.\n"
                with suppress(OSError):
                    os.write(2, warning.encode())
            return len(data)


def guarded(stream: Any) -> TextIO:
    """A stream to the same place, buffered in the same way, whose writes never raise."""
    outlet = _Outlet(stream.fileno(), "w", closefd=False)
    outlet.name = stream.name
    text = io.TextIOWrapper(
        outlet if stream.write_through else io.BufferedWriter(outlet),
        stream.encoding,
        stream.errors,
        line_buffering=stream.line_buffering,
        write_through=stream.write_through,
    )
    vars(text)["mode"] = "w"  # as `open` sets it
    return text


def guard_streams() -> None:
    """For the whole process, since Hydra, its plugins and a user's networks print as well."""
    for descriptor, name in (1, "stdout"), (2, "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # closed from the start, so the next file opened would take its place
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, "w", errors="replace", closefd=False))
        elif stream is getattr(sys, f"__{name}__"):  # not guarded yet, nor captured by a caller
            setattr(sys, name, guarded(stream))


def excuse_lost_output() -> None:
    """A run has its lines in train.log too, so it has not failed if the printed ones are lost."""
    _Outlet.excused = True


def lost_output() -> bool:
    """Whether lines that somebody wanted could not be written, as on a full disk."""
    sys.stdout.flush()
    return _Outlet.failed and not _Outlet.excused


def print_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[number_text(v) if isinstance(v, float) else str(v) for v in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def number_text(value: float) -> str:
    """Four digits, and no exponent for the five-digit distances of barely trained models."""
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
