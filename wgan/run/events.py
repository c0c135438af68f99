"""Reads and writes TensorBoard's event files.

`SummaryWriter` writes from a thread, where a full disk prints a traceback and stops nothing. This
module writes the same records from the calling thread.
"""

import io
import re
import socket
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2, summary_v2
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from wgan import UserError
from wgan.run import dashboard
from wgan.system.files import writing

# SECONDS.MICROSECONDS.HOST. Other programs write SECONDS.HOST.PID.N, where HOST may be digits too.
OWN_NAME = re.compile(r"events\.out\.tfevents\.\d+\.\d{6}\.(?!\d+\.\d+(\.v2)?$)")
# A possible record header: an 8-byte length above 0 and below 2**32, and its checksum.
MAYBE_HEADER = re.compile(rb"(?=((?!\0{4}).{4}\0{4}.{4}))", re.DOTALL)


class Events:
    def __init__(self, folder: Path) -> None:
        self.path = folder / f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}"
        self._write(file_version="brain.Event:2")

    def restart(self, step: int) -> None:
        """Tell a running TensorBoard to forget what it has read from `step` onwards."""
        self._write(step=step, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, step: int, values: dict[str, float]) -> None:
        if values:
            merged = [v for tag, value in values.items() for v in summary.scalar(tag, value).value]
            self._write(step=step, summary={"value": merged})

    def image(self, step: int, tag: str, png: bytes) -> None:
        width, height = Image.open(io.BytesIO(png)).size
        image = {"width": width, "height": height, "encoded_image_string": png}
        self._write(step=step, summary={"value": [{"tag": tag, "image": image}]})

    def text(self, step: int, tag: str, text: str) -> None:
        self._write(step=step, summary=summary.text(tag, text))

    def histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        self._write(step=step, summary=summary.histogram(tag, values, bins=30))

    def overview(self, step: int, metrics: Sequence[str], shaded: bool) -> None:
        """Lay out the Custom Scalars tab."""
        self._write(step=step, summary=summary.custom_scalars(dashboard.layout(metrics, shaded)))

    def trial(
        self,
        step: int,
        name: str,
        settings: dict[str, Any],
        first: Sequence[str],
        tags: Sequence[str],
    ) -> None:
        """Add a row to the HParams tab, which opens on the `first` settings and scalars.

        Runs that share a name become one row. An empty name stands for the run's path.
        """
        plain = {k: v if isinstance(v, int | float | str) else str(v) for k, v in settings.items()}
        # The tab opens on five settings, and would fill up that number in alphabetical order.
        usual = [
            f"train.{k}" for k in ("lr", "iterations", "batch_size", "optimizer", "critic_steps")
        ]
        first = list(dict.fromkeys([*first, *usual]))[: max(len(first), len(usual))]
        kinds = {str: api_pb2.DATA_TYPE_STRING, bool: api_pb2.DATA_TYPE_BOOL}
        experiment = api_pb2.Experiment(
            hparam_infos=[
                {
                    "name": key,
                    "differs": key in first,
                    "type": kinds.get(type(value), api_pb2.DATA_TYPE_FLOAT64),
                }
                for key, value in plain.items()
            ],
            metric_infos=[{"name": {"tag": tag}} for tag in tags],
        )
        about = metadata.create_summary_metadata(
            plugin_data_pb2.HParamsPluginData(experiment=experiment)
        )
        value = {"tag": metadata.EXPERIMENT_TAG, "metadata": about, "tensor": metadata.NULL_TENSOR}
        self._write(step=step, summary={"value": [value]})
        self._write(step=step, summary=summary_v2.hparams_pb(plain, trial_id=name))

    def _write(self, **fields: Any) -> None:
        with writing(self.path), self.path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


def up_to(folder: Path, iteration: int, settings: bool) -> dict[str, bytes]:
    """Return the content of the run's event files cut after `iteration`, by file name.

    With `settings`, the HParams records stay, and only files that change are returned. At iteration
    0 nothing stays. The cut is needed because TensorBoard's default loader ignores `purge_step`.
    """
    found = {}
    for path in sorted(folder.iterdir()):
        if OWN_NAME.match(path.name) and path.is_file() and _is_ours(content := path.read_bytes()):
            kept = []
            try:
                for event, record in _records(content if iteration else b""):
                    if event.step > iteration:
                        break
                    if settings or not any("_hparams_" in v.tag for v in event.summary.value):
                        kept.append(record)
            except DecodeError:
                raise UserError(
                    f"{path} is damaged. Move it away: the run continues without it."
                ) from None
            if not settings or sum(map(len, kept)) < len(content):
                found[path.name] = b"".join(kept)
    return found


def _is_ours(content: bytes) -> bool:
    """Whether wgan wrote this file. TensorBoard's own writers sign their first record."""
    with suppress(DecodeError):
        for event, _ in _records(content):
            return not event.source_metadata.writer
    return True


def _records(content: bytes) -> Iterator[tuple[Event, bytes]]:
    """Yield each whole record. A crash can leave arbitrary bytes after the last one."""
    start = 0
    with suppress(DecodeError):
        while _is_header(header := content[start : start + 12]):
            end = start + 16 + struct.unpack_from("<Q", header)[0]
            if end > len(content):
                return
            yield Event.FromString(content[start + 12 : end - 4]), content[start:end]
            start = end
    if any(_is_header(found[1]) for found in MAYBE_HEADER.finditer(content, start + 1)):
        raise DecodeError("a damaged record has others after it")


def _is_header(header: bytes) -> bool:
    return header[8:] == struct.pack("<I", masked_crc32c(header[:8]))
