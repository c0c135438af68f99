"""`wgan.train`: one run in the caller's process, whose settings are restored afterwards."""

import signal
from collections.abc import Sequence

from wgan import UserError
from wgan.config.command import Command
from wgan.config.request import Request
from wgan.model import Model
from wgan.run.folder import RunFolder
from wgan.saved import open_model
from wgan.start import start
from wgan.system import files, process, stop
from wgan.system.errors import explain


def train(words: Sequence[str]) -> Model:
    if not all(isinstance(word, str) for word in words):
        raise UserError('give each override as a string: wgan.train("seed=1", "train.lr=1e-3").')
    command = Command.of(words)
    one_run = "wgan.train makes one run, from KEY=VALUE words. For a sweep, call it in a loop."
    if command.flags:
        raise UserError(f"cannot read {command.flags[0]!r}: {one_run}")
    request = Request.of(command)
    if request.swept is not None:
        raise UserError(one_run)

    with (
        files.no_empty_folders(request.folder, files.missing_folders(request.folder)),
        process.restored(),
        stop.inside_a_program(),
    ):
        try:
            summary, paths = start(request)
        except KeyboardInterrupt:
            if not stop.received():
                raise
        except OSError as error:
            if not error.filename:
                raise
            raise UserError(explain(error)) from None
        numbers = stop.all_received()
    for number in numbers:
        if number != signal.SIGINT:  # the run is saved, so the signal now has its usual effect
            signal.raise_signal(number)
    if numbers:
        raise KeyboardInterrupt
    if summary["status"] == "diverged":
        raise UserError(f"the run in {paths.folder} has diverged. Try a lower train.lr.")
    run = paths.folder if RunFolder(paths.folder).newest() else paths.checkpoint
    assert run is not None
    return open_model(run, trust=True, device="cpu", consent="")[0]
