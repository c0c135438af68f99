"""The logger: everything that rank 0 writes to the run folder and to the screen."""

import copy
import uuid
from dataclasses import asdict
from typing import Any

from wgan.checks import health
from wgan.checks.notes import describe_recipe
from wgan.config import flatten, parse, to_dict
from wgan.config.job import Job
from wgan.config.values import key_of
from wgan.core.gan import Gan
from wgan.data.dataset import Dataset
from wgan.metrics.evaluator import Evaluator, Unavailable
from wgan.parallel.devices import describe, device_name
from wgan.parallel.graph_choice import graph_obstacle, wants_graph
from wgan.run import evaluation
from wgan.run.checkpoint import Checkpoint
from wgan.run.events import Events
from wgan.run.files import Summary
from wgan.run.folder import RunFolder, as_yaml
from wgan.run.pictures import to_png
from wgan.run.previews import Previews
from wgan.run.progress import Progress
from wgan.system.machine import versions


class NullLogger:
    """The logger of every rank but 0. It does nothing, so that the loop needs no rank checks."""

    def open(self) -> None: ...
    def advance(self) -> None: ...
    def log_costs(self, seconds_per_iteration: float) -> None: ...
    def log_samples(self) -> None: ...
    def evaluate(self) -> None: ...
    def save_checkpoint(self) -> None: ...
    def check_for_collapse(self) -> None: ...
    def evaluate_final(self) -> None: ...
    def close(self) -> None: ...
    def diverged(self, sign: str) -> None: ...
    def failed(self, error: str) -> None: ...


class RunLogger(NullLogger):
    events: Events

    def __init__(
        self, job: Job, gan: Gan, data: Dataset, summary: Summary, notes: list[str]
    ) -> None:
        """Print the header. Nothing is written to the run folder before `open`."""
        self.job, self.gan, self.data, self.summary = job, gan, data, summary
        self.config, self.folder = gan.config, RunFolder(job.paths.folder)
        self.first_iteration, self.is_open = gan.iteration, False
        self.saved_summary: Summary | None = None  # as in the last checkpoint that was written
        self.previews = Previews(gan.model(), data)
        self.progress = Progress(gan.iteration, self.config.train.iterations)
        machine = versions(device_name(gan.layout.device))
        if job.saved and not job.iterations_left:
            # The run stays on record as it was trained. Only its evaluation is this start's.
            trained = parse(job.saved["config"])
            self.config = trained.replace(log=self.config.log, train=self.config.train)
        else:
            summary["versions"] = machine
        about = ", ".join(f"{name} {value}" for name, value in machine.items() if value)
        header = [f"Run folder: {self.folder.path}", *describe_recipe(self.config), about]
        header += [describe(gan.config, gan.layout), f"Data: {data.info.description}"]
        for line in header + notes:
            self.progress.log(line)
        self.evaluator: Evaluator | None = None
        if self.config.log.evaluate_every:
            try:
                self.evaluator = self._evaluator(evaluation.schedule(self.config).samples)
                self.best = evaluation.Best(self.folder, self.evaluator)
            except Unavailable as cause:
                self.progress.log(f"Quality is not measured: {cause}.")

    def open(self) -> None:
        """Write the config, the log so far, and TensorBoard's first records."""
        paths, config, done = self.job.paths, self.config, self.first_iteration
        parent = RunFolder(paths.parent) if paths.parent else None
        self.events = self.folder.begin(config, self.job.overrides, done, parent)
        self.is_open = True
        self.progress.copy_to(self.folder.log)
        if not self.job.iterations_left:  # only the final metrics follow, at step `done`
            return
        if wants_graph(config):  # the first step has shown whether it can be captured
            self.progress.log(self._describe_graph())
        step = done and done + 1  # an earlier start has used step `done`, and none may appear twice
        self.events.restart(step)
        self.events.text(step, "config", f"```\n{as_yaml(config)}```")
        self.events.text(step, "data", "\n\n".join([self.data.info.description, *self.data.notes]))
        metrics = self.evaluator.names if self.evaluator else []
        curves = self.evaluator.curves if self.evaluator else []
        self.events.overview(step, curves, shaded=not self.job.swept)
        scalars = [*(f"quality/{name}" for name in metrics), "cost/D", "cost/G"]
        self.events.trial(step, *self._hparams(), scalars)
        if config.log.sample_every and not (done and paths.in_place):
            self.folder.write_picture(None, png := to_png(self.previews.real()))
            self.events.image(step, "samples/real", png)

    def advance(self) -> None:
        self.progress.bar.update()

    def log_costs(self, seconds_per_iteration: float) -> None:
        step, train, costs = self.gan.iteration, self.config.train, self.summary["costs"]
        speed = train.batch_size * train.critic_steps / seconds_per_iteration
        self.progress.log_costs(step, costs, seconds_per_iteration)
        self.events.scalars(step, costs | {"speed/images_per_second": speed})
        for name, average in self.gan.gradient_averages().items():
            if average.isfinite().all():
                self.events.scalars(step, {f"gradients/{name}": float(average.abs().mean())})
                self.events.histogram(step, f"gradients/{name}/channels", average.cpu().numpy())

    def log_samples(self) -> None:
        step, model = self.gan.iteration, self.gan.model()
        self.folder.write_picture(step, png := to_png(self.previews.samples(model)))
        self.events.image(step, "samples/generated", png)
        self.events.image(
            step, "critic/input_gradient", to_png(self.previews.critic_gradient(model))
        )

    def evaluate(self) -> None:
        """Log the metrics, and save best.pt if the model beats it."""
        if self.evaluator:
            metrics = self.evaluator.score(model := self.gan.model())
            if self.summary["status"] != "finished":  # `evaluate_final` logs the last iteration's
                self._record(metrics, self.evaluator.count)
            if self.best.is_beaten_by(metrics, model):
                self.folder.save_best(self._checkpoint())

    def save_checkpoint(self) -> None:
        self.folder.save(self._checkpoint(), self.config.checkpoint.keep)
        self.saved_summary = copy.deepcopy(self.summary)

    def check_for_collapse(self) -> None:
        if sign := health.collapse(self.gan.model(), self.data):
            self.summary["collapsed"] = True
            remedies = health.remedies(self.config)
            self.progress.log(f"WARNING: the run has collapsed: {sign}. {remedies}")

    def evaluate_final(self) -> None:
        """Compute the metrics on all samples, and save the checkpoint again with them."""
        metrics = {}
        if self.evaluator and not evaluation.has_final_metrics(self.summary):
            samples, evaluator = self.config.log.evaluate_samples, self.evaluator
            if evaluator.log.evaluate_samples != samples:
                evaluator = self._evaluator(samples)
            metrics = evaluator.score(self.gan.model(), final=True)
            if evaluator.missing:
                self.progress.log(evaluator.missing)
        if not self.is_open:
            nothing_new = metrics.keys() <= evaluation.current_metrics(self.summary).keys()
            if nothing_new and self.folder.finished_at(self.gan.iteration):
                return
            self.open()
        if metrics:
            self._record(metrics, evaluator.count)
        if self.summary != self.saved_summary:
            self.save_checkpoint()

    def close(self) -> None:
        done, seconds = self.summary["iteration"], self.summary["train_seconds"]
        if self.summary["status"] == "finished":
            state = ", but collapsed" if self.summary.get("collapsed") else ""
            self._end(f"Finished {done} iterations in {seconds:.0f} s{state}: {self.folder.path}")
        else:
            command = self.job.resume_command
            self._end(f"Run interrupted at iteration {done}, and saved. To resume:\n  {command}")

    def diverged(self, sign: str) -> None:
        saved, train = self.job.saved, self.config.train
        remedies = health.remedies(self.config)
        lines = [f"Run diverged by iteration {self.gan.iteration}: {sign}. {remedies}"]
        if not (self.is_open or saved):
            self.open()  # a new run leaves a folder, so that a sweep's ranking lists it
        lines += [f"The weights it had finished with: {p}" for p in self.folder.finished()[-1:]]
        if self.folder.last.exists():
            # Suggest the learning rate from before this start if it was lower, and at most 0.01.
            lr = min(saved["config"]["train"]["lr"] if saved else 1, train.lr / 4, 0.01)
            lines.append("The last checkpoint is from before it diverged:")
            lines.append(
                f"  {self.job.resume_command} train.iterations={train.iterations} train.lr={lr:g}"
            )
        self._end("\n".join(lines))

    def failed(self, error: str) -> None:
        self.progress.bar.close()
        if self.is_open:
            self.folder.write_summary(self.summary | {"status": "interrupted", "error": error})

    def _end(self, message: str) -> None:
        self.progress.bar.close()
        if self.is_open:
            self.folder.write_summary(self.summary)
        self.progress.log(message)

    def _describe_graph(self) -> str:
        gan = self.gan
        if gan.graph and not gan.graph.obstacle:
            return "Each iteration replays one graph"
        cause = (
            gan.graph.obstacle if gan.graph else graph_obstacle(gan.config, gan.probe, gan.layout)
        )
        return f"The run is slower without a graph, since {cause}"

    def _record(self, metrics: dict[str, float], samples: int) -> None:
        evaluation.record(metrics, samples, self.summary, self.events, self.progress.log)

    def _evaluator(self, samples: int) -> Evaluator:
        log = self.config.log.replace(evaluate_samples=samples)
        conditional, flip = self.config.model.conditional, "flip" in self.config.train.augment
        return Evaluator(self.data, log, conditional, flip, self.gan.layout.device)

    def _checkpoint(self) -> Checkpoint:
        about = {"config": to_dict(self.config), "summary": self.summary}
        if self.job.saved and not self.job.iterations_left:
            return self.job.saved | about
        about |= {"data": asdict(self.data.info), "own_files": self.job.own_files}
        ema = {"averaged_generator": self.gan.fitted_ema().network.state_dict()}
        return self.gan.state_dict() | ema | about

    def _hparams(self) -> tuple[str, dict[str, Any], list[str]]:
        """Return the run's name in the HParams tab, its settings, and the keys to show first."""
        typed = {key_of(word): word.partition("=")[2] for word in self.job.overrides}
        varied = {key: typed[key] for key in self.job.swept if key in typed}
        settings = varied | flatten(to_dict(self.config))  # `varied` adds groups such as `model`
        if not varied:
            usual = ["loss.name", "seed", "train.batch_size", "train.iterations", "train.lr"]
            return "", settings, usual
        words = " ".join(f"{key}={value}" for key, value in varied.items())
        place = "/".join(self.folder.path.parts[-2:])
        return f"{words} ({place} {uuid.uuid4().hex[:4]})", settings, list(varied)
