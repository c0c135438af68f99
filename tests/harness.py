"""What the tests share: short configs, real processes, and readers for a run folder."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from tests import fork_server
from wgan.checks.probe import run_probes
from wgan.config import parse
from wgan.config.command import Command
from wgan.config.findings import DataResult, ProbeResult, apply_findings
from wgan.config.job import Job
from wgan.config.request import Request
from wgan.config.resolve import resolve
from wgan.config.values import key_of
from wgan.data.mnist import load_subset
from wgan.parallel import launch
from wgan.system import state_dicts
from wgan.trainer import Trainer
from wgan.verify import compare, first_gradients, trace_run

ROOT = Path(__file__).parent.parent
TRAIN = (sys.executable, ROOT / "train.py")
TORCHRUN = (sys.executable, "-m", "torch.distributed.run")
FRESH_PYTHON = ("env", sys.executable)  # not from the fork server, which has imported wgan
SHORT = (
    "device=cpu",
    "threads=1",
    "data.download=false",
    "train.iterations=4",
    "train.batch_size=10",
    "log.every=1",
    "log.evaluate_every=0",
)
PATIENCE = 180  # a bound on a hang, and no measure of speed

subset = cache(load_subset)


def slow(*values):
    """A case of a parametrised test that `make test` leaves to `.ci/run`."""
    return pytest.param(*values, marks=pytest.mark.slow)


def arguments(*overrides):
    """`SHORT`, less what `overrides` replace. Flags stay in front."""
    given = [str(override) for override in overrides]
    return [*given, *(o for o in SHORT if key_of(o) not in map(key_of, given))]


def values_of(*overrides):
    return Request.of(Command.of(overrides)).values


@cache
def config_of(*overrides):
    return parse(values_of(*arguments(*overrides)))


def job_of(*overrides):
    return resolve(Request.of(Command.of(arguments(*overrides))))


@dataclass(frozen=True)
class Probed:
    """A new run on the MNIST subset. Its probes have run, so that its trainers start quickly."""

    job: Job
    probe: ProbeResult

    @property
    def config(self):
        return self.job.config

    def replace(self, **changes):
        return Probed(self.job.with_config(**changes), self.probe)

    def trainer(self, context=None):
        return Trainer(self.job, context, subset(), self.probe)

    def gan(self, context=None, state=None):
        gan = self.trainer(context).gan
        if state:
            gan.load_state_dict(state_dicts.portable(state))
        return gan


@cache
def probed(*overrides):
    # As a sweep's trial, which may have keys without effect.
    job = resolve(replace(Request.of(Command.of(arguments(*overrides))), swept=()))
    probe = run_probes(job, subset().info)
    return Probed(replace(job, config=apply_findings(job, DataResult(), probe)[0]), probe)


def gan_of(*overrides):
    return probed(*overrides).gan()


def trace_of(*overrides):
    return trace_run(probed(*overrides).trainer())


def gradients_of(*overrides):
    return first_gradients(probed(*overrides).trainer())


def in_workers(count, function, *given):
    return launch.launch(count, PATIENCE, function, *given)


def gap(expected, actual):
    return compare(expected, actual, 0).largest


def net(role, name):
    return f"model.{role}._target_=tests.nets.{name}"


def own_loss(name):
    return f"loss._target_=tests.nets.{name}"


# BatchNorm and noise in the generator, and dropout and spectral norm in the critic.
USUAL = net("generator", "UsualGenerator"), net("critic", "UsualCritic")


def last(run):
    return torch.load(Path(run) / "checkpoints" / "last.pt", weights_only=True)


def state(run):
    """Every tensor of the last checkpoint."""
    return dict(state_dicts.tensors(last(run)))


def summary(run):
    return json.loads((Path(run) / "summary.json").read_text())


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def events(run):
    """Each tag's (step, value) records as the files hold them, with nothing purged."""
    found = {}
    for path in sorted(Path(run).glob("events.out.tfevents.*")):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                found.setdefault(value.tag, []).append((event.step, value))
    return found


def curve(run, tag):
    return [(step, value.simple_value) for step, value in events(run)[tag]]


def write_images(folder, count=12, classes=(), size=(20, 24), seed=0):
    for i, picture in enumerate(pictures(count, size, seed)):
        path = Path(folder, classes[i % len(classes)] if classes else "", f"{i:02d}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(path)
    return Path(folder).resolve()


def pictures(count=12, size=(20, 24), seed=0):
    """Those of `write_images`, N×H×W×3."""
    random = np.random.default_rng(seed)
    return np.stack([random.integers(256, size=(*size, 3), dtype=np.uint8) for _ in range(count)])


def write_feature_model(folder):
    """A tiny DINOv2. Skips the test without the extra."""
    transformers = pytest.importorskip("transformers")
    tiny = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    transformers.Dinov2Model(tiny).save_pretrained(folder)
    return Path(folder)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def meeting():
    return "--master-addr", "127.0.0.1", "--master-port", free_port()


def srun_task(rank, size=2, job=1, **more):
    """The variables that srun gives a task on one node."""
    variables = {
        "SLURM_JOB_ID": job,
        "SLURM_STEP_ID": 0,
        "SLURM_NTASKS": size,
        "SLURM_STEP_NUM_TASKS": size,
        "SLURM_STEP_NODELIST": "node7",
        "SLURM_NODEID": 0,
        "SLURM_PROCID": rank,
        "SLURM_LOCALID": rank,
    }
    return {name: str(value) for name, value in (variables | more).items()}


def new_job():
    """A job number above SLURM's highest, which no other test has at the same time."""
    return 2**27 + 10 * os.getpid()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@dataclass
class Result:
    status: int
    output: str


class Process:
    def __init__(self, *command, **options):
        self.log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.popen = psutil.Popen(
            [str(word) for word in command],
            stdout=self.log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )
        self.seen = set()

    @property
    def output(self):
        return Path(self.log.name).read_text()

    def children(self):
        """All processes below this one, oldest first. For workers, that is the order of ranks."""
        found = self.popen.children(recursive=True)
        self.seen.update(found)
        found = [child for child in found if child.name() != fork_server.NAME]
        return sorted(found, key=lambda child: (child.create_time(), child.pid))

    def wait_for(self, text, times=1):
        wait_until(lambda: self.output.count(text) >= times or self.popen.poll() is not None)
        assert self.output.count(text) >= times, self.output
        return self

    def result(self):
        return Result(self.popen.wait(PATIENCE), self.output)

    def succeed(self):
        result = self.result()
        assert result.status == 0, result.output
        return result.output

    def end(self):
        with suppress(psutil.NoSuchProcess):
            self.children()
        for process in (self.popen, *self.seen):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.popen.wait()
        self.log.close()
