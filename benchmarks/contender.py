"""Runs one trainer in its own process, so that its allocator and peak memory are its own.

python -m benchmarks.contender textbook|wgan [KEY=VALUE ...] times one turn for each line of input.
With -critic after the name, a turn is of the critic's updates alone. textbook-graph is that loop
captured as one CUDA graph.
"""

import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from benchmarks.textbook import Textbook, captured
from wgan.config.command import Command
from wgan.config.job import Job
from wgan.config.request import Request
from wgan.config.resolve import resolve
from wgan.data.dataset import DataInfo, Dataset
from wgan.parallel.context import DistributedContext
from wgan.parallel.devices import node_devices
from wgan.parallel.launch import launch
from wgan.system.machine import usable_cores
from wgan.trainer import Trainer

WARM_UP_STEPS = 3
TURN_SECONDS = 0.5


def job_and_data(overrides: list[str]) -> tuple[Job, Dataset]:
    """Return the job and images of noise, which take as long as any others."""
    job = resolve(Request.of(Command.of(overrides)))
    info = DataInfo("noise", "noise", "", job.config.data.channels or 3, job.config.data.size, ())
    images = np.random.default_rng(0).integers(256, size=(5000, *info.shape), dtype=np.uint8)
    return job, Dataset(info, images, None)


def serve(context: DistributedContext, kind: str, job: Job, data: Dataset) -> None:
    config, critic_alone = job.config, kind.endswith("-critic")
    if kind.startswith("textbook"):
        device = node_devices(config)[0]
        torch.set_num_threads(config.threads or usable_cores())
        graphed = kind.endswith("-graph")
        textbook = Textbook(config, data, device, graphed)
        step: Callable[[], object] = textbook.critic_step if critic_alone else textbook.step
        step = captured(step) if graphed else step
    else:
        gan = Trainer(job, context, data).gan
        step, device = gan.step, gan.layout.device
        if critic_alone:
            step = lambda: gan.critic.update(gan.sampler.for_critic(0, 0), config.train.lr)  # noqa: E731

    def seconds_each(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            step()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps

    seconds = min(seconds_each(1) for _ in range(WARM_UP_STEPS))
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)  # autotuning tries huge workspaces
    steps = context.broadcast(max(1, round(TURN_SECONDS / seconds)), 0)
    while True:
        if context.rank == 0:
            print(json.dumps([seconds, _peak_bytes(device)]), flush=True)
        if not context.broadcast(context.rank == 0 and sys.stdin.readline(), 0):
            return
        seconds = seconds_each(steps)


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)  # a graph's pool counts as unallocated
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


@dataclass
class Result:
    seconds: list[float] = field(default_factory=list)  # for an iteration, in each round
    peak_bytes: int = 0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def take_turns(contenders: list[str], rounds: int) -> list[Result]:
    """Time every contender in each round, so that the machine's noise affects them all alike."""
    command = [sys.executable, "-m", "benchmarks.contender"]
    pipe = subprocess.PIPE
    processes = [
        subprocess.Popen(command + words.split(), stdin=pipe, stdout=pipe) for words in contenders
    ]
    results = [Result() for _ in contenders]
    try:
        for process in processes:
            _answer(process)  # all have warmed up before the first is timed
        for _ in range(rounds):
            for process, result in zip(processes, results, strict=True):
                assert process.stdin
                process.stdin.write(b"\n")
                process.stdin.flush()
                seconds, result.peak_bytes = _answer(process)
                result.seconds.append(seconds)
    finally:
        for process in processes:
            process.communicate()
    return results


def _answer(process: subprocess.Popen[bytes]) -> tuple[float, int]:
    assert process.stdout
    if line := process.stdout.readline():
        return json.loads(line)
    sys.exit(f"This contender failed: {process.args!r}")


if __name__ == "__main__":
    from benchmarks import contender  # workers find `serve` by its module's real name

    name, words = sys.argv[1], sys.argv[2:]
    job, noise = job_and_data(words)
    parallel = job.config.parallel
    if parallel.name == "ddp":
        workers = len(node_devices(job.config))
        launch(workers, parallel.timeout, contender.serve, name, job, noise)
    else:
        serve(DistributedContext(), name, job, noise)
