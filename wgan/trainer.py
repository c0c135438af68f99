"""The trainer: it sets a run up, loops over the iterations, and finishes. Every rank has one."""

import time
from contextlib import suppress
from functools import partial

import torch

from wgan import UserError
from wgan.checks import health
from wgan.checks.notes import describe_setup
from wgan.checks.probe import run_probes
from wgan.checks.requirements import require_sample_per_device
from wgan.config import to_dict
from wgan.config.findings import ProbeResult, apply_findings
from wgan.config.job import Job
from wgan.core.build import build_networks
from wgan.core.gan import Gan, dtype_of
from wgan.data.dataset import Dataset
from wgan.data.load import load_data
from wgan.parallel.context import DistributedContext
from wgan.parallel.devices import layout_for
from wgan.parallel.graph import require_compiler
from wgan.run import evaluation
from wgan.run.checkpoint import data_info
from wgan.run.files import Summary
from wgan.run.format_3 import with_all_optimizer_positions
from wgan.run.logger import NullLogger, RunLogger
from wgan.sweep.data import load_shared_data
from wgan.system import errors, process, stop
from wgan.warm_start import initial_weights


class Trainer:
    """Building one writes no run folder, so `verify` and the benchmarks use it for set-up too."""

    def __init__(
        self,
        job: Job,
        context: DistributedContext | None = None,
        data: Dataset | None = None,
        probe: ProbeResult | None = None,
    ) -> None:
        """A caller that already has the job's data or probe result can pass them in."""
        self.job, self.context = job, context or DistributedContext()

        # Choose this process's devices.
        layout = layout_for(job.config, self.context)
        self.context.require_same("devices", {"device": layout.device.type})
        if job.config.compile is True and layout.device.type == "cpu":
            require_compiler()

        # Load the images, and try the networks and the loss on the CPU.
        process.configure(torch.device("cpu"), layout.threads)
        self.data = data or self._load_data()
        info = self.data.info
        # All ranks take rank 0's result, because different CPUs round differently.
        self.probe = probe or self.context.broadcast(run_probes(job, info), 0)
        config, findings = apply_findings(job, self.data.findings, self.probe)
        require_sample_per_device(config, self.probe, layout.count)
        self.config = config
        self.notes = [*job.notes, *self.data.notes, *findings]

        # Build the networks. Their weights come from the seed, or from what the `init` keys name.
        exact = config.parallel.exact
        process.configure(layout.device, layout.threads, exact=exact, **to_dict(config.cuda))
        process.keep_freed_memory(large=layout.device.type == "cpu")
        networks = build_networks(config, info)
        saved = job.saved and with_all_optimizer_positions(job.saved, networks, config, info)
        if not saved and (config.init or config.init_generator or config.init_critic):
            find = partial(initial_weights, config, info, networks)
            weights, notes = self.context.on_first_rank(find)
            networks.to(dtype_of(config)).load_weights(weights)
            self.notes += notes
        self.notes += describe_setup(config, self.probe, networks, info)

        # Add the optimisers and the parallel strategy. A checkpoint moves the first iteration.
        self.gan = Gan(config, self.probe, self.data, networks, layout)
        try:
            if saved:
                self.gan.load_state_dict(saved)
        except (RuntimeError, KeyError) as error:
            raise UserError(
                f"the checkpoint does not fit the classes as they are now: {error}"
            ) from None

    def train(self) -> Summary:
        """Train until the end, a signal or divergence. Every rank returns rank 0's summary."""
        summary = self._first_summary()
        with stop.listening():
            logger = NullLogger()
            if self.context.rank == 0:
                logger = RunLogger(self.job, self.gan, self.data, summary, self.notes)
            try:
                self._loop(logger, summary)
                self._finish(logger, summary)
            except health.Diverged as sign:
                summary["status"] = "diverged"
                logger.diverged(str(sign))
            except BaseException as error:
                with suppress(UserError):  # a full disk may be the cause
                    logger.failed(str(error) or type(error).__name__)
                if errors.is_out_of_memory(error):
                    advice = health.memory_advice(self.config, self.probe)
                    raise UserError(f"out of memory. {advice}") from None
                raise
            # This also keeps the other ranks alive. A launcher would end rank 0 before it saved.
            return self.context.broadcast(summary, 0)

    def _loop(self, logger: NullLogger, summary: Summary) -> None:
        gan, config, log = self.gan, self.config, self.config.log
        evaluate_every = evaluation.schedule(config).every
        periods = log.every, log.sample_every, evaluate_every, config.checkpoint.every
        self.context.gather(None)  # or the first step would include the slowest rank's start-up
        started = time.perf_counter() - summary["train_seconds"]
        first, lap_iteration, lap_start = True, gan.iteration, time.perf_counter()
        stopping = False
        while gan.iteration < config.train.iterations and not stopping:
            stopping = self.step()
            logger.advance()
            last = gan.iteration == config.train.iterations
            logs, samples, evaluates, saves = (
                period and (last or gan.iteration % period == 0) for period in periods
            )
            if not (first or logs or samples or evaluates or saves or stopping):
                continue

            with self.context.in_step():  # a GPU has only queued the steps, and this waits for them
                summary.update(costs=gan.costs(), iteration=gan.iteration)
            now = time.perf_counter()
            summary["status"] = "finished" if last else "interrupted"
            summary["train_seconds"] = now - started
            health.check_costs(gan, summary["costs"])
            if first or evaluates or saves or stopping:
                health.check_weights(gan)
            if first:  # a start that cannot take one step leaves the run folder untouched
                logger.open()
                first = False
            if logs:
                logger.log_costs((now - lap_start) / (gan.iteration - lap_iteration))
                lap_iteration, lap_start = gan.iteration, now
            if samples:
                logger.log_samples()
            if evaluates:
                logger.evaluate()
            if saves or stopping:  # saving comes last, so that a resume repeats what failed above
                logger.save_checkpoint()
            lap_start += time.perf_counter() - now  # the logged speed counts only the steps

    def step(self) -> bool:
        """Run one iteration. Return whether any rank has been told to stop."""
        with self.context.in_step():
            anyone_stops = self.context.vote(stop.received() is not None)  # overlaps the step
            self.gan.step()
            return anyone_stops()

    def _finish(self, logger: NullLogger, summary: Summary) -> None:
        """The final evaluation is slow and may download, so it comes after the last checkpoint.

        Resuming a finished run skips the loop, and makes up here whatever is still missing.
        """
        if self.gan.iteration == self.config.train.iterations:
            summary["status"] = "finished"
            logger.check_for_collapse()
            logger.evaluate_final()
        logger.close()

    def _load_data(self) -> Dataset:
        job, config = self.job, self.job.config.data
        trained_on = data_info(job.saved) if job.saved else None
        # Rank 0 goes first, so that the others find its download, or follow it to the MNIST subset.
        data = None
        if self.context.rank == 0:
            data = load_shared_data(job) if job.shares_data else load_data(config, trained_on)
        first = self.context.broadcast(data.info if data else None, 0)
        data = data or load_data(config, first)
        checksum_and_count = data.info.fingerprint[:12], len(data.images)
        self.context.require_same("data (checksum, images)", {"data.root": checksum_and_count})
        if trained_on and data.info.fingerprint != trained_on.fingerprint:
            raise UserError(
                f"data.root: the run was trained on other images ({trained_on.description}) than "
                f"these ({data.info.description}), so this would be another experiment. Give the "
                "same images and data.range, or start a new run."
            )
        return data

    def _first_summary(self) -> Summary:
        empty = {"status": "", "iteration": 0, "train_seconds": 0.0, "costs": {}, "quality": {}}
        summary: Summary = empty | (self.job.saved["summary"] if self.job.saved else {})
        if self.job.iterations_left:
            summary |= {
                "collapsed": False,
                "parallel": self.config.parallel.name,
                "devices": self.gan.layout.count,
                "sliced": self.gan.probe.sliced,
                "data": self.data.info.description,
                "channels": self.data.info.channels,
            }
        return summary
