"""The TensorBoard event file.

`SummaryWriter` writes from a thread, where a full disk is a traceback that stops nothing. This
writes the same records from the caller.
"""

import os
import re
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from wgan.errors import UserError
from wgan.files import writing

# SECONDS.MICROSECONDS.HOST. Other programs write SECONDS.HOST.PID.N, where HOST may be digits too.
OWN_NAME = re.compile(r"events\.out\.tfevents\.\d+\.\d{6}\.(?!\d+\.\d+(\.v2)?$)")
# What a record may begin with: a length of 8 bytes, above 0 and below 2**32, and its checksum.
MAYBE_HEADER = re.compile(rb"(?=((?!\0{4}).{4}\0{4}.{4}))", re.DOTALL)


class Events:
    def __init__(self, folder: Path) -> None:
        self.path = folder / f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}"
        self._write(file_version="brain.Event:2")

    def restart(self, step: int) -> None:
        """Have a running server forget `step` and all later ones, which it may have read."""
        self._write(step=step, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, step: int, values: dict[str, float]) -> None:
        if values:
            merged = [v for tag, value in values.items() for v in summary.scalar(tag, value).value]
            self._write(step=step, summary={"value": merged})

    def image(self, step: int, tag: str, picture: np.ndarray) -> None:
        self._write(step=step, summary=summary.image(tag, picture, dataformats="HWC"))

    def text(self, step: int, tag: str, text: str) -> None:
        self._write(step=step, summary=summary.text(tag, text))

    def histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        self._write(step=step, summary=summary.histogram(tag, values, bins=30))

    def trial(self, step: int, settings: dict[str, Any]) -> None:
        """A row of the HParams tab, which shows each scalar's last value beside the settings."""
        plain = {k: v if isinstance(v, int | float | str) else str(v) for k, v in settings.items()}
        # Runs that share an ID become one row. An empty one stands for the run's name as it is now.
        self._write(step=step, summary=hparams_pb(plain, trial_id=""))

    def _write(self, **fields: Any) -> None:
        with writing(self.path), self.path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


def cut_past(folder: Path, iteration: int) -> None:
    """Cut what earlier starts wrote past `iteration`. From 0, a run writes everything anew."""
    lengths = {}
    with writing(folder):
        # All are tried first, so that a bad one is refused with the others whole.
        for path in filter(_is_own, folder.iterdir()):
            with writing(path):
                path.open("ab").close()
            lengths[path] = _length_up_to(path, iteration) if iteration else 0
        for path, length in lengths.items():
            os.truncate(path, length)


def _length_up_to(path: Path, iteration: int) -> int:
    """The bytes of whole records before the first one past `iteration`.

    TensorBoard's default loader ignores `purge_step`, so the records have to go.
    """
    length = 0
    try:
        for event, end in _records(path):
            if event.step > iteration:
                break
            length = end
    except DecodeError:
        raise UserError(f"{path} is damaged. Move it away: the run goes on without it.") from None
    return length


def _is_own(path: Path) -> bool:
    """On some hosts the name cannot tell, but TensorBoard's own writers sign their first record."""
    if not OWN_NAME.match(path.name):
        return False
    with suppress(DecodeError):
        for event, _ in _records(path):
            return not event.source_metadata.writer
    return True


def _records(path: Path) -> Iterator[tuple[Event, int]]:
    """Each whole record, and where in the file it ends. A crash can leave any bytes after them."""
    with path.open("rb") as file:
        end = 0
        with suppress(DecodeError):
            while _is_header(header := file.read(12)):
                size = struct.unpack_from("<Q", header)[0]
                if file.tell() + size + 4 > path.stat().st_size:
                    return
                event, end = Event.FromString(file.read(size + 4)[:size]), file.tell()
                yield event, end
        file.seek(end + 1)
        if any(_is_header(found[1]) for found in MAYBE_HEADER.finditer(file.read())):
            raise DecodeError("a damaged record has others after it")


def _is_header(header: bytes) -> bool:
    return header[8:] == struct.pack("<I", masked_crc32c(header[:8]))
