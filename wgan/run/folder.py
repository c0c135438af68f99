"""The run folder. Only this module writes its files.

A folder only grows. The weights that a run finished with are never removed, and a start that would
rewrite the run's past gets a new folder. Files are replaced rather than opened for writing, because
somebody else's folder may hold links.
"""

import json
from contextlib import suppress
from itertools import count
from pathlib import Path

import yaml

from wgan import UserError
from wgan.config import Config, to_dict
from wgan.run import checkpoint, events
from wgan.run.checkpoint import Checkpoint
from wgan.run.files import RunFiles, Summary
from wgan.system import state_dicts
from wgan.system.files import obstacle, replace, writing


class RunFolder(RunFiles):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._written: set[Path] = set()  # the checkpoints that this object has written

    def begin(
        self, config: Config, overrides: tuple[str, ...], iteration: int, parent: "RunFolder | None"
    ) -> events.Events:
        """Prepare the folder for a start at `iteration`.

        With a `parent`, copy that run's curves.
        """
        for folder in self.config_file.parent, self.samples:
            require_no_link(folder)
        # Read everything first, so that a damaged file is refused before any other is changed.
        earlier = [word for word in (parent or self).read_overrides() if word not in overrides]
        curves = events.up_to((parent or self).path, iteration, settings=parent is None)
        mine = self.log_file.is_file() and not self.log_file.is_symlink()
        replace(self.log_file, self.log_file.read_bytes() if mine else b"")
        for name, content in curves.items():
            replace(self.path / name, content)
        replace(self.config_file, as_yaml(config).encode())
        replace(self.overrides_file, yaml.safe_dump([*earlier, *overrides]).encode())
        with writing(self.path):  # the old summary describes an end that no longer holds
            self.summary_file.unlink(missing_ok=True)
        return events.Events(self.path)

    def log(self, line: str) -> None:
        with (
            writing(self.log_file),
            self.log_file.open("a", encoding="utf-8", errors="backslashreplace") as file,
        ):
            print(line, file=file)

    def write_picture(self, iteration: int | None, png: bytes) -> None:
        """Write the sample grid of an iteration, or with None the grid of real images."""
        replace(
            self.samples / ("real.png" if iteration is None else f"{iteration:07d}.png"),
            png,
        )

    def write_summary(self, summary: Summary) -> None:
        # JSON has no NaN or infinity, which a diverged run's costs may be: they become null.
        plain = json.loads(json.dumps(summary), parse_constant=lambda _: None)
        replace(self.summary_file, (json.dumps(plain, indent=2) + "\n").encode())

    def save_best(self, state: Checkpoint) -> None:
        replace(self.best, checkpoint.encode(state))

    def save(self, state: Checkpoint, keep: int) -> None:
        """Write last.pt and a numbered copy, then drop all but the newest `keep` of those."""
        content, iteration = checkpoint.encode(state), state["iteration"]
        for path in [self.last, self.checkpoints / f"{iteration:07d}.pt"][: 2 if keep else 1]:
            self._preserve(path, unless=state)
            replace(path, content)
            self._written.add(path)
        earlier = [path for path in self._numbered() if int(path.stem) <= iteration]
        for path in [*earlier[keep:], *self.checkpoints.glob(".*.partial")]:  # left by a kill
            self._preserve(path, unless=state)
            with writing(path):
                path.unlink()

    def _preserve(self, path: Path, unless: Checkpoint) -> None:
        """Before removing a checkpoint that the run had finished with, keep it as finished_N.pt."""
        if path in self._written:
            return
        try:
            saved = checkpoint.decode(content := path.read_bytes())
        except (OSError, ValueError):
            return
        if saved["summary"].get("status") == "finished" and not _same_weights(saved, unless):
            for n in count(1):
                kept = self.checkpoints / f"finished_{saved['iteration']:07d}{f'_{n}' * (n > 1)}.pt"
                if not kept.exists():
                    return replace(kept, content)
                if kept.read_bytes() == content:
                    return

    def advice(self) -> str:
        """Say what the user can do when a checkpoint in this folder cannot be read."""
        # Sort by time: before format 4, resuming an early checkpoint left higher numbers behind.
        numbered = sorted(self._numbered(), key=lambda path: -path.lstat().st_mtime_ns)
        for path in [self.last, *numbered, *self.finished(), self.best]:
            with suppress(OSError, ValueError):
                checkpoint.decode(path.read_bytes())
                return f"The newest good checkpoint is {path}"
        if self.log_file.exists() and not any(self.checkpoints.glob("*.pt")):
            return f"The run has saved no checkpoint; {self.log_file} shows how far it got"
        if self.path.is_dir() and any(RunFolder(path).holds_run() for path in self.path.iterdir()):
            return f"Give one of the runs in {self.path}, which `wgan rank` lists"
        return "Give a run folder or a checkpoint"


def require_no_link(folder: Path) -> None:
    """In somebody else's run or sweep, a link could lead to a folder of the user's own files."""
    if folder.is_symlink():
        raise UserError(
            f"{folder} is a link, and a run writes nothing outside its folder but checkpoints. "
            "Put a copy in the link's place."
        )


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        return checkpoint.decode(path.read_bytes())
    except FileNotFoundError as error:
        if cause := obstacle(error):
            raise UserError(f"{cause}.") from None
        problem = "does not exist"
    except OSError as error:
        problem = f"cannot be read ({error.strerror})"
    except ValueError as error:
        problem = str(error)
    folder = RunFolder(path.parent.parent)
    advice = (
        folder.advice()
        if path.parent == folder.checkpoints
        else "Give a run folder or a checkpoint"
    )
    raise UserError(f"{path} {problem}. {advice}.")


def as_yaml(config: Config) -> str:
    """Return the config as YAML that a new run can start from, so without `resume` and `trust`."""
    values = to_dict(config) | {"resume": None, "trust": False}
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def _same_weights(a: Checkpoint, b: Checkpoint) -> bool:
    ours, theirs = a["averaged_generator"], b["averaged_generator"]
    return a["iteration"] == b["iteration"] and all(
        name in theirs and tensor.equal(theirs[name].cpu())
        for name, tensor in state_dicts.tensors(ours)
    )
