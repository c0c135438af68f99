"""The training loop: when to log, sample, evaluate, save and stop."""

import time
from contextlib import suppress

from wgan import UserError
from wgan.checks import health
from wgan.core.gan import Gan
from wgan.data.dataset import Dataset
from wgan.data.load import load_data
from wgan.parallel.context import DistributedContext
from wgan.prepare import set_up
from wgan.run.evaluation import schedule
from wgan.run.folder import Summary
from wgan.run.logger import Job, NullLogger, RunLogger
from wgan.system import errors, stop


def train(context: DistributedContext, job: Job, data: Dataset | None = None) -> Summary:
    """Run one process's part of a job. Every rank returns rank 0's summary."""
    config = job.plan.config
    data = data or load_data(config.data, job.data)
    if data.info.fingerprint != job.data.fingerprint:
        raise UserError(f"{job.data.description} changed while the run was starting. Start again.")
    gan = set_up(context, job.plan, data, job.saved, job.initial)
    summary: Summary = {
        "status": "",
        "iteration": 0,
        "train_seconds": 0.0,
        "costs": {},
        "quality": {},
    }
    summary |= job.saved["summary"] if job.saved else {}
    summary |= {
        "collapsed": False,
        "parallel": config.parallel.name,
        "devices": gan.layout.count,
        "data": data.info.description,
    }

    with stop.listening():
        logger = RunLogger(job, gan, data, summary) if context.rank == 0 else NullLogger()
        try:
            _iterate(gan, logger, summary)
        except health.Diverged as sign:
            summary["status"] = "diverged"
            logger.diverged(str(sign))
        except BaseException as error:
            with suppress(UserError):  # the disk may be the cause
                logger.failed(str(error) or type(error).__name__)
            if errors.is_out_of_memory(error):
                raise UserError(f"out of memory. {health.memory_advice(job.plan)}") from None
            raise
        else:
            logger.ended()
        # Also keeps the other ranks alive, or a launcher would end rank 0 before it has saved.
        return context.broadcast(summary, 0)


def _iterate(gan: Gan, logger: NullLogger, summary: Summary) -> None:
    config, context, log = gan.config, gan.layout.context, gan.config.log
    periods = (log.every, log.sample_every, schedule(config).every, config.checkpoint.every)
    context.gather(None)  # or the first step would last as long as the slowest rank's start-up
    started = time.perf_counter() - summary["train_seconds"]
    lap_iteration, lap_start = gan.iteration, time.perf_counter()
    first, last, stopping = True, False, False
    while not (last or stopping):
        with context.in_step():
            anyone_stops = context.vote(stop.received() is not None)  # travels while the step runs
            gan.step()
            stopping = anyone_stops()
        logger.tick()
        last = gan.iteration == config.train.iterations
        logs, samples, evaluates, saves = (n and (last or gan.iteration % n == 0) for n in periods)
        if not (first or logs or samples or evaluates or saves or stopping):
            continue

        with context.in_step():  # on a GPU the steps are only queued, and this waits for them
            summary.update(costs=gan.costs(), iteration=gan.iteration)
        now = time.perf_counter()
        summary.update(status="finished" if last else "interrupted", train_seconds=now - started)
        health.check_costs(gan, summary["costs"])
        if first or evaluates or saves or stopping:
            health.check_weights(gan)
        if first:  # only now, so that a start which cannot take one step leaves the folder alone
            logger.begin()
            first = False
        if logs:
            logger.costs((now - lap_start) / (gan.iteration - lap_iteration))
            lap_iteration, lap_start = gan.iteration, now
        if samples:
            logger.samples()
        if last:
            logger.look_for_collapse()
        if evaluates:
            logger.evaluate()
        if saves or stopping:  # only now, or a resume would skip whatever failed above
            logger.save()
        lap_start += time.perf_counter() - now  # the speed is that of the steps alone
    if last:
        logger.evaluate_in_full()
