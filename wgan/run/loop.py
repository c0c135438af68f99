"""The training loop: when to log, sample, evaluate, save and stop."""

import time
from contextlib import suppress

from wgan import checkpoint, stop
from wgan.data import Dataset, load_data
from wgan.errors import UserError
from wgan.gan import Gan
from wgan.parallel.world import World
from wgan.prepare import set_up
from wgan.quality import scored_during_training
from wgan.run.health import Diverged, check_costs, check_weights
from wgan.run.job import Job
from wgan.run.recorder import Recorder, Silent, Summary


def train(world: World, job: Job, data: Dataset | None = None) -> Summary:
    """Run one process's part of a job. Every rank returns rank 0's summary."""
    config = job.config
    data = data or load_data(config.data, job.data)
    if data.info.fingerprint != job.data.fingerprint:
        raise UserError(f"{job.data.description} changed while the run was starting. Start again.")
    gan = set_up(world, config, data)
    summary: Summary = {
        "status": "",
        "iteration": 0,
        "train_seconds": 0.0,
        "costs": {},
        "quality": {},
    }
    if job.checkpoint:
        summary |= _restore(gan, job.checkpoint)
    summary |= {
        "parallel": config.parallel.name,
        "devices": gan.layout.count,
        "data": data.info.description,
    }

    with stop.handlers_restored():
        stop.listen()
        recorder = Recorder(job, gan, data) if world.rank == 0 else Silent()
        try:
            _iterate(job, gan, recorder, summary)
        except Diverged as sign:
            summary["status"] = "diverged"
            message = _advice(job, gan.iteration, sign)
        except Exception as error:
            with suppress(UserError):  # the disk may be the cause
                recorder.end(summary | {"status": "interrupted", "error": str(error)}, "")
            raise
        else:
            message = _farewell(job, summary)
        recorder.end(summary, message)
        # Also keeps the other ranks alive, or a launcher would end rank 0 before it has saved.
        return world.broadcast(summary, 0)


def _iterate(job: Job, gan: Gan, recorder: Silent, summary: Summary) -> None:
    config, world, log = job.config, gan.layout.world, job.config.log
    evaluate_every = log.evaluate_every if scored_during_training(job.data) else 0
    periods = (log.every, log.sample_every, evaluate_every, config.checkpoint.every)
    started = time.perf_counter() - summary["train_seconds"]
    lap_iteration, lap_start = gan.iteration, time.perf_counter()
    last = stopping = False
    while not (last or stopping):
        anyone_stops = world.vote(stop.received() is not None)  # travels while the step runs
        gan.step()
        recorder.tick()
        last, stopping = gan.iteration == config.train.iterations, anyone_stops()
        logs, samples, evaluates, saves = (n and (last or gan.iteration % n == 0) for n in periods)
        if not (logs or samples or evaluates or saves or stopping):
            continue

        summary.update(costs=gan.costs(), iteration=gan.iteration)
        now = time.perf_counter()
        summary.update(status="finished" if last else "interrupted", train_seconds=now - started)
        if logs:
            recorder.costs(summary, (now - lap_start) / (gan.iteration - lap_iteration))
            lap_iteration, lap_start = gan.iteration, now
        check_costs(gan, summary["costs"])
        if evaluates or saves or stopping:
            check_weights(gan)
        if samples:
            recorder.samples()
        if evaluates:
            recorder.evaluate(summary)
        if saves or stopping:  # only now, or a resume would skip whatever failed above
            recorder.save(summary)
        lap_start += time.perf_counter() - now  # the speed is that of the steps alone

    if last and log.evaluate_every and not evaluate_every and not stopping:
        recorder.evaluate(summary)  # slow, and may download, so it comes after the checkpoint
        if summary.get("quality_iteration") == gan.iteration:
            recorder.save(summary)  # again, now with the figures


def _restore(gan: Gan, content: bytes) -> Summary:
    saved = checkpoint.decode(content)
    try:
        gan.load_state_dict(saved)
    except (RuntimeError, KeyError) as error:
        raise UserError(
            f"the checkpoint does not fit the networks' classes as they are now: {error}"
        ) from None
    return saved["summary"]


def _farewell(job: Job, summary: Summary) -> str:
    if summary["status"] == "finished":
        seconds = summary["train_seconds"]
        return f"Finished {summary['iteration']} iterations in {seconds:.0f} s: {job.folder}"
    return (
        f"Run interrupted at iteration {summary['iteration']}, and saved. To go on:\n"
        f"  {job.resume_command}"
    )


def _advice(job: Job, iteration: int, sign: Diverged) -> str:
    config = job.config
    advice = f"Try a lower train.lr (now {config.train.lr:g})"
    if config.loss.name == "gp":
        advice += ", a higher loss.penalty_weight"
    if config.precision == "fp16":
        advice += ", precision=bf16"
    advice += " or more train.critic_steps."
    if (job.folder / "checkpoints" / "last.pt").exists():
        advice += (
            " The last checkpoint is from before that:\n"
            f"  {job.resume_command} train.lr={config.train.lr / 4:g}"
        )
    return f"Run diverged by iteration {iteration}: {sign}. {advice}"
