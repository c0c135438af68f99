"""Everything that a run leaves in its folder and on the screen."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wgan import checkpoint
from wgan.config import flatten, to_dict
from wgan.data import Dataset
from wgan.files import replace, writing
from wgan.gan import Gan
from wgan.model import Model
from wgan.networks.copies import copy_of
from wgan.parallel.devices import describe
from wgan.pictures import to_png
from wgan.quality import Judge, Unavailable, scored_during_training
from wgan.run.best import Best
from wgan.run.console import Console
from wgan.run.events import Events, cut_past
from wgan.run.folder import as_yaml, write_config
from wgan.run.job import Job
from wgan.run.views import Views

Summary = dict[str, Any]


class Silent:
    """What ranks other than 0 record."""

    def tick(self) -> None: ...
    def costs(self, summary: Summary, seconds_each: float) -> None: ...
    def samples(self) -> None: ...
    def evaluate(self, summary: Summary) -> None: ...
    def save(self, summary: Summary) -> None: ...
    def end(self, summary: Summary, message: str) -> None: ...


class Recorder(Silent):
    def __init__(self, job: Job, gan: Gan, data: Dataset) -> None:
        self.job, self.gan, self.data, config = job, gan, data, job.config
        self.model = gan.model()
        self.views = Views(self.model, gan.networks, data)
        self.judge: Judge | None = None

        cut_past(job.folder, gan.iteration)
        # The first that no earlier start has left, since no step may appear twice.
        step = gan.iteration and gan.iteration + 1
        self.events = Events(job.folder)
        self.events.restart(step)
        write_config(job.folder, config, job.overrides)
        with writing(job.folder):  # it tells how the last start ended, which is no longer the end
            (job.folder / "summary.json").unlink(missing_ok=True)
        self.console = Console(job.folder / "train.log", gan.iteration, config.train.iterations)
        header = [f"Run folder: {job.folder}", describe(config, gan.layout)]
        for line in (*header, f"Data: {data.info.description}", *job.notes):
            self.console.say(line)
        self.best = Best(job.folder / "checkpoints" / "best.pt", self.console.say)
        if not gan.iteration:
            self.best.set_aside("is from an earlier try")

        self.events.text(step, "config", f"```\n{as_yaml(config)}```")
        self.events.text(step, "data", "\n\n".join([data.info.description, *data.notes]))
        self.events.trial(step, flatten(to_dict(config)))
        if config.log.sample_every and not gan.iteration:
            self._picture("samples/real", "real.png", self.views.real())

    def tick(self) -> None:
        self.console.tick()

    def costs(self, summary: Summary, seconds_each: float) -> None:
        step, train = self.gan.iteration, self.job.config.train
        speed = train.batch_size * train.critic_steps / seconds_each
        self.console.costs(step, summary["costs"], seconds_each)
        self.events.scalars(step, summary["costs"] | {"speed/images_per_second": speed})
        for name, average in self.gan.gradient_averages().items():
            if average.isfinite().all():
                self.events.scalars(step, {f"gradients/{name}": float(average.abs().mean())})
                self.events.histogram(step, f"gradients/{name}/channels", average.cpu().numpy())

    def samples(self) -> None:
        step = self.gan.iteration
        self._picture("samples/generated", f"{step:07d}.png", self.views.samples())
        self.events.image(step, "critic/input_gradient", self.views.critic_gradient())

    def evaluate(self, summary: Summary) -> None:
        """Put the quality figures into `summary`, and keep the best checkpoint."""
        config = self.job.config
        try:
            self.judge = self.judge or Judge(
                self.data, config.log, config.model.conditional, self.gan.layout.device
            )
        except Unavailable as cause:
            self.console.say(f"Quality is not measured: {cause}.")
            return
        quality = self.judge.score(self.model)
        record_quality(quality, summary, self.events, self.console)
        if scored_during_training(self.data.info):
            content = partial(self._checkpoint, summary)
            self.best.offer(quality["frechet_distance"], content, self._distance_of)

    def save(self, summary: Summary) -> None:
        folder, keep = self.job.folder / "checkpoints", self.job.config.checkpoint.keep
        checkpoint.save(folder, self.gan.iteration, self._checkpoint(summary), keep)

    def end(self, summary: Summary, message: str) -> None:
        self.console.close()
        write_summary(self.job.folder, summary)
        if message:
            self.console.say(message)

    def _picture(self, tag: str, name: str, picture: np.ndarray) -> None:
        replace(self.job.folder / "samples" / name, to_png(picture))
        self.events.image(self.gan.iteration, tag, picture)

    def _checkpoint(self, summary: Summary) -> bytes:
        about = {"config": to_dict(self.job.config), "data": asdict(self.data.info)}
        return checkpoint.encode(self.gan.state_dict() | about | {"summary": summary})

    def _distance_of(self, saved: checkpoint.Checkpoint) -> float | None:
        """None if its generator is of another shape."""
        assert self.judge
        generator = copy_of(self.gan.average.network)
        try:
            generator.load_state_dict(saved["averaged_generator"])
        except RuntimeError:
            return None
        model = Model(generator, lambda: generator, self.job.config.model, self.data.info)
        return self.judge.score(model)["frechet_distance"]


def record_quality(
    quality: dict[str, float], summary: Summary, events: Events, console: Console
) -> None:
    """The figures are those of the summary's iteration, and go into it."""
    step = summary["iteration"]
    summary.update(quality=quality, quality_iteration=step)
    events.scalars(step, {f"quality/{name}": value for name, value in quality.items()})
    console.say(
        f"QUALITY {step}: Fréchet distance {quality['frechet_distance']:.2f} "
        f"(real images: {quality['frechet_distance_real']:.2f})"
    )


def write_summary(folder: Path, summary: Summary) -> None:
    # JSON has no NaN or infinity, which a diverged run's costs may be: they become null.
    plain = json.loads(json.dumps(summary), parse_constant=lambda _: None)
    replace(folder / "summary.json", (json.dumps(plain, indent=2) + "\n").encode())
