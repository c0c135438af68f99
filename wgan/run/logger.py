"""Everything that a run leaves in its folder and on the screen."""

import uuid
from dataclasses import asdict, dataclass
from typing import Any

from torch import Tensor

from wgan.checks import health
from wgan.config import flatten, to_dict
from wgan.config.compose import key_of
from wgan.config.plan import Plan
from wgan.core.gan import Gan
from wgan.data.dataset import DataInfo, Dataset
from wgan.metrics.evaluator import Evaluator, Unavailable
from wgan.parallel.devices import describe, device_name
from wgan.run import evaluation
from wgan.run.checkpoint import Checkpoint
from wgan.run.events import Events
from wgan.run.folder import Summary, as_yaml
from wgan.run.pictures import to_png
from wgan.run.previews import Previews
from wgan.run.progress import Progress
from wgan.run.resume import RunPaths
from wgan.system.machine import versions


@dataclass(frozen=True)
class Job:
    """Everything that is settled before the first iteration."""

    plan: Plan
    paths: RunPaths
    data: DataInfo
    saved: Checkpoint | None  # to go on from
    initial: dict[str, Tensor] | None  # or the weights of `init`
    overrides: tuple[str, ...]
    own_files: dict[str, list[str]]  # if the user has config files: the keys that each file sets
    swept: tuple[str, ...]
    resume_command: str


class NullLogger:
    """What ranks other than 0 record."""

    def tick(self) -> None: ...
    def begin(self) -> None: ...
    def costs(self, seconds_each: float) -> None: ...
    def samples(self) -> None: ...
    def look_for_collapse(self) -> None: ...
    def evaluate(self) -> None: ...
    def save(self) -> None: ...
    def evaluate_in_full(self) -> None: ...
    def ended(self) -> None: ...
    def diverged(self, sign: str) -> None: ...
    def failed(self, error: str) -> None: ...


class RunLogger(NullLogger):
    events: Events

    def __init__(self, job: Job, gan: Gan, data: Dataset, summary: Summary) -> None:
        self.job, self.gan, self.data, self.summary = job, gan, data, summary
        self.config, self.folder, self.start = job.plan.config, job.paths.folder, gan.iteration
        self.previews, self.begun = Previews(gan.model(), data), False
        self.progress = Progress(gan.iteration, self.config.train.iterations)
        summary["versions"] = versions(device_name(gan.layout.device))
        about = ", ".join(f"{name} {value}" for name, value in summary["versions"].items() if value)
        header = f"Run folder: {self.folder.path}", about, describe(self.config, gan.layout)
        for line in (*header, f"Data: {data.info.description}", *job.plan.notes):
            self.progress.say(line)
        self.evaluator: Evaluator | None = None
        if self.config.log.evaluate_every:
            try:
                self.evaluator = self._evaluator(evaluation.schedule(self.config).samples)
                self.best = evaluation.Best(self.folder, self.evaluator)
            except Unavailable as cause:
                self.progress.say(f"Quality is not measured: {cause}.")

    def tick(self) -> None:
        self.progress.bar.update()

    def begin(self) -> None:
        job, config = self.job, self.config
        self.events = self.folder.begin(config, job.overrides, self.start, job.paths.parent)
        self.begun = True
        self.progress.log_to(self.folder.log)
        # The first that no earlier start has left, since no step may appear twice.
        step = self.start and self.start + 1
        self.events.restart(step)
        self.events.text(step, "config", f"```\n{as_yaml(config)}```")
        self.events.text(step, "data", "\n\n".join([self.data.info.description, *self.data.notes]))
        metrics = self.evaluator.names if self.evaluator else []
        self.events.overview(
            step, metrics if self.evaluator and self.evaluator.digits else metrics[:1]
        )
        scalars = [*(f"quality/{name}" for name in metrics), "cost/D", "cost/G"]
        self.events.trial(step, *self._trial(), scalars)
        if config.log.sample_every and not (self.start and job.paths.continues):
            self.folder.write_picture(None, to_png(picture := self.previews.real()))
            self.events.image(step, "samples/real", picture)

    def costs(self, seconds_each: float) -> None:
        step, train, costs = self.gan.iteration, self.config.train, self.summary["costs"]
        speed = train.batch_size * train.critic_steps / seconds_each
        self.progress.costs(step, costs, seconds_each)
        self.events.scalars(step, costs | {"speed/images_per_second": speed})
        for name, average in self.gan.gradient_averages().items():
            if average.isfinite().all():
                self.events.scalars(step, {f"gradients/{name}": float(average.abs().mean())})
                self.events.histogram(step, f"gradients/{name}/channels", average.cpu().numpy())

    def samples(self) -> None:
        step, model = self.gan.iteration, self.gan.model()
        self.folder.write_picture(step, to_png(picture := self.previews.samples(model)))
        self.events.image(step, "samples/generated", picture)
        self.events.image(step, "critic/input_gradient", self.previews.critic_gradient(model))

    def evaluate(self) -> None:
        if self.evaluator:
            quality = self.evaluator.score(model := self.gan.model())
            if self.summary["status"] != "finished":  # whose figures are `evaluate_in_full`'s
                evaluation.record(quality, self.summary, self.events, self.progress.say)
            if self.best.is_beaten_by(quality, model):
                self.folder.save_best(self._checkpoint())

    def look_for_collapse(self) -> None:
        if sign := health.collapse(self.gan.model(), self.data):
            self.summary["collapsed"] = True
            self.progress.say(health.collapse_warning(sign, self.config))

    def save(self) -> None:
        self.folder.save(self._checkpoint(), self.config.checkpoint.keep)

    def evaluate_in_full(self) -> None:
        """It is slow, and may download, so it follows the last checkpoint."""
        if self.evaluator:
            most = self.config.log.evaluate_samples
            evaluator = (
                self.evaluator
                if self.evaluator.log.evaluate_samples == most
                else self._evaluator(most)
            )
            quality = evaluator.score(self.gan.model(), final=True)
            evaluation.record(quality, self.summary, self.events, self.progress.say)
            if evaluator.missing:
                self.progress.say(evaluator.missing)
            self.save()

    def ended(self) -> None:
        done, seconds = self.summary["iteration"], self.summary["train_seconds"]
        if self.summary["status"] == "finished":
            state = ", but collapsed" if self.summary["collapsed"] else ""
            self._end(f"Finished {done} iterations in {seconds:.0f} s{state}: {self.folder.path}")
        else:
            way_on = f"To go on:\n  {self.job.resume_command}"
            self._end(f"Run interrupted at iteration {done}, and saved. {way_on}")

    def diverged(self, sign: str) -> None:
        saved, train = self.job.saved, self.config.train
        remedies = health.remedies(self.config)
        lines = [f"Run diverged by iteration {self.gan.iteration}: {sign}. {remedies}"]
        if not (self.begun or saved):
            self.begin()  # a new run leaves its record, as a sweep's trial must
        lines += [f"What it had finished with is {path}" for path in self.folder.finished()[-1:]]
        if self.folder.last.exists():
            # The rate that it had before this start if that was lower, and in any case a usual one.
            lr = min(saved["config"]["train"]["lr"] if saved else 1, train.lr / 4, 0.01)
            lines.append("The last checkpoint is from before it diverged:")
            lines.append(
                f"  {self.job.resume_command} train.iterations={train.iterations} train.lr={lr:g}"
            )
        self._end("\n".join(lines))

    def failed(self, error: str) -> None:
        self.progress.bar.close()
        if self.begun:
            self.folder.write_summary(self.summary | {"status": "interrupted", "error": error})

    def _end(self, message: str) -> None:
        self.progress.bar.close()
        if self.begun:
            self.folder.write_summary(self.summary)
        self.progress.say(message)

    def _evaluator(self, samples: int) -> Evaluator:
        log = self.config.log.replace(evaluate_samples=samples)
        return Evaluator(self.data, log, self.config.model.conditional, self.gan.layout.device)

    def _checkpoint(self) -> Checkpoint:
        return self.gan.state_dict() | {
            "config": to_dict(self.config),
            "data": asdict(self.data.info),
            "summary": self.summary,
            "own_files": self.job.own_files,
        }

    def _trial(self) -> tuple[str, dict[str, Any], list[str]]:
        """Its name in the HParams tab, its settings, and those that the tab opens on."""
        typed = {key_of(word): word.partition("=")[2] for word in self.job.overrides}
        varied = {key: typed[key] for key in self.job.swept if key in typed}
        settings = varied | flatten(to_dict(self.config))  # a group such as `model` is no key
        if not varied:
            usual = ["loss.name", "seed", "train.batch_size", "train.iterations", "train.lr"]
            return "", settings, usual
        words = " ".join(f"{key}={value}" for key, value in varied.items())
        place = "/".join(self.folder.path.parts[-2:])
        return f"{words} ({place} {uuid.uuid4().hex[:4]})", settings, list(varied)
