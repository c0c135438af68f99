"""`wgan verify`'s comparisons: short runs in each layout, which must match a single device's."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from wgan import UserError
from wgan.checks.health import check_weights
from wgan.config.findings import ProbeResult, exact_slice_size
from wgan.config.job import Job
from wgan.data.dataset import DataInfo
from wgan.data.load import load_data
from wgan.parallel.context import DistributedContext
from wgan.parallel.graph_choice import uses_graph
from wgan.parallel.launch import can_launch, launch
from wgan.system import state_dicts
from wgan.trainer import Trainer

ITERATIONS = 5
TOLERANCE = 1e-8
PENALTY_TOLERANCE = 1e-10
CPU_DEVICES = 3

# Every value that is compared, in the order in which training produced it.
Trace = dict[str, Tensor]


def trace_run(trainer: Trainer) -> Trace:
    """Return every iteration's costs, and the weights and buffers after the first and the last."""
    gan = trainer.gan
    trace: Trace = {}
    while gan.iteration < ITERATIONS:
        trainer.step()
        with trainer.context.in_step():
            costs = gan.costs()
        seen = {name: torch.tensor(cost, dtype=torch.float64) for name, cost in costs.items()}
        if gan.iteration in (1, ITERATIONS):
            state = {key: value for key, value in gan.state_dict().items() if key != "optimizers"}
            seen = dict(state_dicts.tensors(state_dicts.portable(state))) | seen
        trace |= {f"{name} at iteration {gan.iteration}": value for name, value in seen.items()}
    check_weights(gan)
    return trace


def trace_runs(
    context: DistributedContext, jobs: list[Job], info: DataInfo, probe: ProbeResult
) -> list[Trace]:
    """Trace several jobs in one set of workers, which take seconds to start."""
    data = load_data(jobs[0].config.data, info)
    return [trace_run(Trainer(job, context, data, probe)) for job in jobs]


def first_gradients(trainer: Trainer) -> Trace:
    """Return both networks' gradients on the first batches, before any update."""
    gan, trace = trainer.gan, {}
    batches = {"critic": gan.sampler.for_critic(0, 0), "generator": gan.sampler.for_generator(0)}
    for role, player in gan.players.items():
        player.strategy.backward(batches[role], player.one)
        for name, weight in player.network.named_parameters():
            if weight.grad is not None:
                trace[f"the gradient of {role}.{name}"] = weight.grad.cpu().clone()
    return trace


@dataclass(frozen=True)
class Difference:
    largest: float
    first: str | None  # the first entry that differs by more than the tolerance


def compare(expected: Trace, actual: Trace, tolerance: float) -> Difference:
    gaps = {name: _gap(expected.get(name), actual.get(name)) for name in expected | actual}
    first = next((name for name, gap in gaps.items() if gap > tolerance), None)
    return Difference(max(gaps.values()), first)


def _gap(a: Tensor | None, b: Tensor | None) -> float:
    if a is None or b is None or a.shape != b.shape:
        return math.inf
    gaps = torch.where(a == b, 0, a.double() - b.double()).abs().nan_to_num(math.inf, math.inf)
    return float(gaps.max()) if gaps.numel() else 0.0


@dataclass(frozen=True)
class Check:
    mode: str
    devices: int
    expected: Callable[[], Trace]
    actual: Callable[[], Trace]
    tolerance: float = TOLERANCE


class Checks:
    """The rows of `wgan verify`. They use every GPU, or one GPU twice, or else CPU workers."""

    def __init__(self, job: Job, trainer: Trainer, devices: tuple[torch.device, ...]) -> None:
        """`trainer` supplies the data and the probe result. `devices` are the job's own."""
        self.data, self.probe, self.notes = trainer.data, trainer.probe, trainer.notes
        parallel = trainer.config.parallel.replace(devices=job.config.parallel.devices)
        config = self.config = trainer.config.replace(parallel=parallel)
        self.left_out: list[str] = []
        self.graphed = uses_graph(config, self.probe, trainer.gan.layout)
        self.on_gpus, given = (
            devices[0].type == "cuda",
            len(devices) > 1 and config.parallel.devices,
        )
        self.indices: tuple[int, ...] = ()
        if self.on_gpus:
            every = tuple(range(torch.cuda.device_count()))
            self.indices = tuple(d.index for d in devices) if config.parallel.devices else every
            self.indices *= 2 if len(self.indices) == 1 else 1
        elif devices[0].type != "cpu":
            self.left_out.append(f"{devices[0].type} was left out, since it has no float64.")
        self.count = len(self.indices) or (len(devices) if given else CPU_DEVICES)
        self.one_gpu = len(set(self.indices)) == 1
        self.place = "one GPU" if self.one_gpu else "GPUs" if self.on_gpus else "the CPU"
        self.batch = config.train.batch_size
        if not self.probe.sliced:  # choose a batch size that gives uneven shards
            self.batch = max(self.batch, self.count)
            self.batch += self.batch % self.count == 0
        iterations = max(config.train.iterations, ITERATIONS)
        self.job = replace(job, config=config).with_config(
            device="cuda" if self.on_gpus else "cpu",
            precision="fp64",
            compile=False,
            train=config.train.replace(batch_size=self.batch, iterations=iterations),
        )
        self.single = self._here(self._variant("single"))

    def __iter__(self) -> Iterator[Check]:
        yield from self._modes()
        if self.on_gpus:
            yield from self._gpu()
        single = self._variant("single")
        if self.config.loss.tuned and self.probe.shortcut:
            plain = single.with_config(loss=single.config.loss.replace(tuned=False))
            pair = (self._here(job, first_gradients) for job in (plain, single))
            yield Check("tuned penalty against plain", 1, next(pair), next(pair), PENALTY_TOLERANCE)
        if self.graphed:
            # These rates fall at every step, and a CUDA graph's float32 holds them exactly.
            rates = {
                "lr": 2.0 ** math.floor(math.log2(single.config.train.lr)),
                "generator_lr_factor": 0.5,
            }
            falling = single.config.train.replace(
                iterations=8, decay=1.0, settle=0.0, average=0.0625, **rates
            )
            eager = single.with_config(train=falling)
            yield Check(
                "compiled against eager",
                1,
                self._here(eager),
                self._here(eager.with_config(compile=True)),
            )

    def _modes(self) -> Iterator[Check]:
        config, size = self.config, self.config.parallel.micro_batch
        styles: dict[str, dict[str, Any]] = {"": {}}
        if self.probe.batch_norm:
            self.left_out.append(
                "Micro-batches and exact mode were left out, since BatchNorm rules them out."
            )
        else:
            if not self.probe.sliced:
                small = size or max(1, self.batch // self.count // 2)
                styles[f", micro-batch {small}"] = {"micro_batch": small}
            exact = {"micro_batch": size or exact_slice_size(self.batch), "exact": True}
            styles[f", exact in {config.precision}"] = exact
        if not can_launch():
            self.left_out.append("ddp was left out, since it needs Linux or macOS.")
        in_workers = self._in_workers([self._variant("ddp", **style) for style in styles.values()])
        for (suffix, style), from_workers in zip(styles.items(), in_workers, strict=True):
            alone = self._here(self._variant("single", **style))
            expected, tolerance = (alone, 0.0) if "exact" in style else (self.single, TOLERANCE)
            if "exact" not in style:
                yield Check(f"single{suffix or ', again'}", 1, self.single, alone)
            yield Check(
                f"dp{suffix}",
                self.count,
                expected,
                self._here(self._variant("dp", **style)),
                tolerance,
            )
            if can_launch():
                name = f"ddp on gloo{suffix}" if self.one_gpu else f"ddp{suffix}"
                yield Check(name, self.count, expected, from_workers, tolerance)

    def _gpu(self) -> Iterator[Check]:
        single = self._variant("single")
        if self.one_gpu and can_launch():
            one = single.with_config(parallel=single.config.parallel.replace(name="ddp"))
            yield Check("ddp on NCCL", 1, self.single, self._in_workers([one])[0])
        trained = single.with_config(precision=self.config.precision, compile=self.config.compile)
        yield Check(
            f"single, again in {self.config.precision}",
            1,
            self._here(trained),
            self._here(trained),
            0.0,
        )
        if self.probe.why_not_dealt:
            self.left_out.append(
                "The GPU was not compared with the CPU, whose generator differs, since "
                f"{self.probe.why_not_dealt}."
            )
        else:
            on_cpu = single.with_config(
                device="cpu", parallel=single.config.parallel.replace(devices=1)
            )
            yield Check("the GPU against the CPU", 1, self._here(on_cpu), self.single)

    def _variant(self, mode: str, micro_batch: int | None = None, exact: bool = False) -> Job:
        count = 1 if mode == "single" else self.count
        parallel = self.config.parallel.replace(
            name=mode,
            devices=self.indices[:count] or count,
            micro_batch=self.config.parallel.micro_batch if self.probe.sliced else micro_batch,
            exact=exact,
        )
        return self.job.with_config(
            parallel=parallel, precision=self.config.precision if exact else "fp64"
        )

    def _here(self, job: Job, trace: Callable[[Trainer], Trace] = trace_run) -> Callable[[], Trace]:
        return cache(lambda: trace(Trainer(job, data=self.data, probe=self.probe)))

    def _in_workers(self, jobs: list[Job]) -> list[Callable[[], Trace]]:
        """Trace the jobs in one start of the workers.

        If that fails, each job gets its own start.
        """
        devices = jobs[0].config.parallel.devices
        count = len(devices) if isinstance(devices, tuple) else self.count

        def launched(these: list[Job]) -> list[Trace]:
            return launch(
                count, self.config.parallel.timeout, trace_runs, these, self.data.info, self.probe
            )

        @cache
        def together() -> list[Trace] | None:
            with suppress(UserError):
                return launched(jobs) if len(jobs) > 1 else None
            return None

        def row(index: int) -> Trace:
            return traces[index] if (traces := together()) else launched([jobs[index]])[0]

        return [partial(row, index) for index in range(len(jobs))]
