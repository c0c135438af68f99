"""Starts ddp's workers on this machine, on loopback only, and ends them all if one fails.

The workers read their task, meet, and write their results and errors in a private folder.
torchrun's launcher would listen on every interface, and gives workers only 30 seconds to save.
"""

import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch.distributed as dist

from wgan import UserError
from wgan.parallel.rendezvous import keep_to_loopback
from wgan.parallel.worker import PEER_FAILED
from wgan.system import stop
from wgan.system.files import replace

GRACE_SECONDS = 2  # after a failure, rank 0 has this long to write the summary
T = TypeVar("T")


def can_launch() -> bool:
    return hasattr(signal, "SIGHUP") and dist.is_available()


def require_posix() -> None:
    if not can_launch():
        raise UserError(
            "parallel=ddp needs Linux or macOS. Use parallel=dp here, or run under WSL."
        )


def launch(count: int, timeout: float, function: Callable[..., T], *arguments: Any) -> T:
    """Call `function(context, *arguments)` in each of `count` processes. Return rank 0's result."""
    require_posix()
    environment = os.environ | {
        **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(count)),
        **keep_to_loopback(),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    workers: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int, frame: object) -> None:
        stop.note(number)
        for worker in workers:
            worker.send_signal(number)

    with tempfile.TemporaryDirectory(prefix="wgan-") as name, stop.handled(pass_on, stop.signals()):
        folder = Path(name)
        replace(folder / "task", pickle.dumps((function, arguments)))
        command = [
            sys.executable,
            "-P",
            "-m",
            "wgan.parallel.worker",
            name,
            str(os.getpid()),
            str(timeout),
        ]
        try:
            for rank in map(str, range(count)):
                workers.append(
                    subprocess.Popen(command, env=environment | {"RANK": rank, "LOCAL_RANK": rank})
                )
            deadline = math.inf
            while None in (codes := [w.poll() for w in workers]) and time.monotonic() < deadline:
                if any(code not in (None, 0, PEER_FAILED) for code in codes):
                    deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
                time.sleep(0.05)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
        if (folder / "result").exists():
            return pickle.loads((folder / "result").read_bytes())
        raise _first_failure(folder, codes)


def _first_failure(folder: Path, codes: list[int | None]) -> BaseException:
    """Return the first worker's error, rather than the others' reports of a lost peer."""
    if errors := sorted(folder.glob("error.*")):  # their names sort by time
        return UserError(errors[0].read_text())
    ended = {rank: code for rank, code in enumerate(codes) if code}
    rank = min(ended, key=lambda rank: ended[rank] == PEER_FAILED, default=0)
    code = ended.get(rank, 0)
    if stop.received() in (-code, code - 128):  # before training began
        return KeyboardInterrupt()
    if code >= 0:
        return UserError(f"worker {rank} exited with status {code} and left no message.")
    hint = " That can mean that memory ran out: try fewer devices, or a lower parallel.micro_batch."
    return UserError(
        f"worker {rank} was killed by {signal.Signals(-code).name}.{hint if code == -9 else ''}"
    )
