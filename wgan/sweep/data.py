"""All trials of a sweep train on the same images, unless the sweep varies the data."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from wgan import UserError
from wgan.config.job import Job
from wgan.config.values import key_of
from wgan.data.dataset import DataInfo, Dataset
from wgan.data.load import load_data
from wgan.run.checkpoint import data_info
from wgan.run.folder import read_checkpoint
from wgan.system import files

DATA_FILE = "data.json"


def load_shared_data(job: Job) -> Dataset:
    """Load a new trial's images. The first trial records their checksum in the sweep's folder."""
    sweep, config = job.paths.folder.parent, job.config.data
    varied = [w for w in job.overrides if key_of(w) in job.swept and "data" in key_of(w)]
    key = json.dumps([config.name, config.size, config.channels, *varied])
    with files.locked(sweep):
        recorded = _read(sweep / DATA_FILE)
        first = DataInfo(**recorded[key]) if key in recorded else None
        if not recorded and not varied:  # a sweep from before that file existed
            checkpoints = sorted(sweep.glob("[0-9]*/checkpoints/last.pt"))
            first = data_info(read_checkpoint(checkpoints[0])) if checkpoints else None
        data = load_data(config, first)
        if first and data.info.fingerprint != first.fingerprint:
            raise UserError(
                f"this sweep's trials train on {first.description}, and this one would get other "
                f"images ({data.info.description}). Point data.root at the same images, or choose "
                "another hydra.sweep.dir."
            )
        if key not in recorded:
            recorded[key] = asdict(data.info)
            files.replace(sweep / DATA_FILE, json.dumps(recorded).encode())
    return data


def _read(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(path.read_bytes()))
    return {}
