"""Start workers on this machine through torchrun's launcher, on loopback only.

The workers get their task, and leave their results and errors, in a private folder. They meet
there too, since the launcher's TCP store would listen on every interface.
"""

import logging
import os
import pickle
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from hydra.core.utils import env_override
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from wgan import stop
from wgan.errors import UserError
from wgan.faults import MEMORY_ADVICE
from wgan.files import replace
from wgan.parallel.orphans import FOLLOWED

T = TypeVar("T")


def launch(workers: int, function: Callable[..., T], *arguments: Any) -> T:
    """Call `function(world, *arguments)` in each of `workers` processes; return rank 0's result."""
    with tempfile.TemporaryDirectory(prefix="wgan-") as name:
        folder = Path(name)
        replace(folder / "task", pickle.dumps((function, arguments)))
        try:
            _run_agent(workers, folder)
        except SignalException as signalled:  # the launcher has passed it on, and waited
            stop.note(signalled.sigval)
        except ChildFailedError as failed:
            raise _first_failure(folder, failed) from None
        if (folder / "result.0").exists():
            return pickle.loads((folder / "result.0").read_bytes())
        if any(folder.glob("error.*")):
            raise _first_failure(folder, None)
        raise KeyboardInterrupt


def _run_agent(workers: int, folder: Path) -> None:
    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=workers,
        run_id=folder.name,
        rdzv_backend="c10d",
        rdzv_endpoint=str(folder / "rendezvous"),
        rdzv_configs={"store_type": "file"},
        local_addr="127.0.0.1",
        max_restarts=0,
        logs_specs=DefaultLogsSpecs(str(folder / "logs")),
        signals_to_handle="SIGTERM,SIGINT",  # not SIGHUP, which nohup wants ignored
    )
    loopback = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
    environment = {
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    worker = ("-P", "-m", "wgan.parallel.worker", str(folder), str(os.getpid()))
    logging.disable(logging.ERROR)  # the launcher's own account of a failure is pages long
    try:
        with stop.handlers_restored(), env_override(environment):
            elastic_launch(config, sys.executable)(*worker)
    finally:
        logging.disable(logging.NOTSET)


def _first_failure(folder: Path, failed: ChildFailedError | None) -> UserError:
    """The cause, and not what the other workers made of losing their peer."""
    if errors := sorted(folder.glob("error.*")):  # their names sort by time
        return UserError(errors[0].read_text())
    assert failed is not None
    codes = {rank: failure.exitcode for rank, failure in failed.failures.items()}
    rank = min(codes, key=lambda rank: codes[rank] in (FOLLOWED, -signal.SIGTERM))
    if codes[rank] >= 0:
        return UserError(f"worker {rank} exited with status {codes[rank]} and left no message.")
    hint = f" That can mean that memory ran out. {MEMORY_ADVICE}" if codes[rank] == -9 else ""
    return UserError(f"worker {rank} was killed by {signal.Signals(-codes[rank]).name}.{hint}")
