"""Detects the launcher that started this process from its environment variables.

This module imports nothing slow and reads no config, because Hydra's callbacks and error reports
use it too.
"""

import os
import re
import subprocess
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from wgan import UserError

LOOPBACK = "127.0.0.1"
# These ports are below Linux's ephemeral range. A prime count spreads jobs and steps evenly.
FIRST_PORT, PORT_COUNT = 10_000, 19_997
STEP_STRIDE = 1009
TORCHRUN, SRUN, SUBMITIT, MPIRUN, BY_HAND = "torchrun", "srun", "submitit", "mpirun", "WORLD_SIZE"

has_peers = False  # whether this process has joined others, which now wait for it


@dataclass(frozen=True)
class Launcher:
    name: str
    rank: int  # -1 if the variable is missing or not a number
    size: int
    host: str | None = None  # rank 0's host, if the launcher gives it
    node: str | None = None  # the same for all ranks of a node; if None, the host name is used
    job: int | None = None  # a number that no other job has at the same time

    def address(self, command: Sequence[str]) -> tuple[str, int]:
        """Return the host and port where the ranks meet. MASTER_ADDR and MASTER_PORT have priority.

        Without a port or a job number, the port comes from a hash of the `command`.
        """
        host, port = os.environ.get("MASTER_ADDR") or self.host, os.environ.get("MASTER_PORT")
        several = f"according to {self.name}, this process is one of {self.size}"
        if not 0 <= self.rank < self.size:
            rank = repr(os.environ["RANK"]) if "RANK" in os.environ else "not set"
            raise UserError(
                f"{several}, but RANK is {rank}. Give each process its own RANK from 0 to "
                f"{self.size - 1}, or unset WORLD_SIZE to train alone."
            )
        if not host:
            raise UserError(
                f"{several}, but has no address at which to join the others. Set MASTER_ADDR to "
                "the host name of rank 0 in every process, or start them with srun or torchrun."
            )
        host = LOOPBACK if host == "localhost" else host
        if not port:
            job = zlib.crc32(repr(list(command)).encode()) if self.job is None else self.job
            return host, FIRST_PORT + job % PORT_COUNT
        if not 0 < _number("MASTER_PORT") < 2**16:
            raise UserError(f"MASTER_PORT is {port!r}. Set it to a port from 1 to 65535.")
        return host, int(port)


def launcher() -> Launcher | None:
    """Return this process's launcher, or None if it has no peers, as in a batch script."""
    size, rank = _number("WORLD_SIZE"), _number("RANK")
    if "LOCAL_WORLD_SIZE" in os.environ and size > 0 and rank >= 0:  # also with one worker
        return Launcher(TORCHRUN, rank, size, node=str(rank - _number("LOCAL_RANK")))
    # Launchers nest: mpirun starts a helper on each node through srun, and srun can set MPI's
    # variables. The one with the most processes has started this one, and on a tie the first.
    largest = max(_launchers(), key=lambda each: each.size)
    return largest if largest.size > 1 else None


def launcher_to_join(strategy: str | None) -> tuple[Launcher | None, list[str]]:
    """Return the launcher whose processes this run joins, and notes about any separate runs."""
    found = launcher()
    if found is None:
        return None, []
    if strategy == "ddp":
        if (tasks := srun_tasks()) > torchrun_nodes() > 0:
            return found, [
                f"WARNING: srun has started torchrun {tasks} times, and these are separate runs. "
                f"For one job, give torchrun --nnodes {tasks}, or leave torchrun out."
            ]
        return found, []
    if found.size == 1:
        return None, []
    if found.name == TORCHRUN:
        raise UserError(
            f"torchrun started {found.size} workers, but with parallel={strategy} each would train "
            "alone. Add parallel=ddp, or start without torchrun."
        )
    return None, [
        f"According to {found.name}, this is task {found.rank} of {found.size}. With "
        f"parallel={strategy}, each task is a separate run. To train as one job, use parallel=ddp."
    ]


def is_first_rank() -> bool:
    """Whether this is rank 0 or has no launcher. It works before the ranks have met."""
    found = launcher()
    return found is None or found.rank == 0


def srun_tasks() -> int:
    """Return how many tasks srun has started, including this one. Below 2 means no peers."""
    alone = _number("SLURM_PROCID") == 0 and (_in_interactive_shell() or _in_batch_script())
    return 1 if alone else _number("SLURM_STEP_NUM_TASKS")


def srun_cpus() -> int | None:
    """This task's share of the CPUs, if srun has started several tasks on its node."""
    here, cpus = len(os.environ.get("SLURM_GTIDS", "").split(",")), _number("SLURM_CPUS_ON_NODE")
    return max(1, cpus // here) if srun_tasks() > 1 and here > 1 and cpus > 0 else None


def under_torchrun() -> bool:
    found = launcher()
    return found is not None and found.name == TORCHRUN


def torchrun_nodes() -> int:
    """Return how many torchrun commands make up this job. Outside torchrun it is below 1."""
    return _number("GROUP_WORLD_SIZE")


def kill_srun_step() -> None:
    """Kill this job step. srun would wait for a task that is frozen or still trying to join."""
    if (found := launcher()) and found.name == SRUN:
        step = f"{_number('SLURM_JOB_ID')}.{_number('SLURM_STEP_ID')}"
        with suppress(OSError, subprocess.SubprocessError):  # a container may lack SLURM's commands
            subprocess.run(["scancel", "--signal=KILL", step], timeout=10, capture_output=True)


def _launchers() -> Iterator[Launcher]:
    yield Launcher(
        SRUN,
        _number("SLURM_PROCID"),
        srun_tasks(),
        _first_host(os.environ.get("SLURM_STEP_NODELIST", "")),
        os.environ.get("SLURM_NODEID"),
        _number("SLURM_JOB_ID") + STEP_STRIDE * _number("SLURM_STEP_ID"),
    )
    # submitit's launcher for one machine. Its launcher for SLURM runs srun.
    rank, size, job = (_number(f"SUBMITIT_LOCAL_{end}") for end in ("GLOBALID", "NTASKS", "JOB_ID"))
    yield Launcher(SUBMITIT, rank, size, LOOPBACK, job=job)
    for prefix in "OMPI_COMM_WORLD", "PMI":  # Open MPI; MPICH and Intel's
        yield Launcher(MPIRUN, _number(f"{prefix}_RANK"), _number(f"{prefix}_SIZE"))
    # A batch script may export WORLD_SIZE for the tasks of an srun, and has no peers itself.
    if "RANK" in os.environ or "SLURM_JOB_ID" not in os.environ:
        yield Launcher(BY_HAND, _number("RANK"), _number("WORLD_SIZE"))


def _in_interactive_shell() -> bool:
    """Whether this command was typed into the single shell of `srun -n4 --pty bash`.

    That shell leads a session, and puts each command into a process group of its own.
    """
    return "SLURM_PTY_PORT" in os.environ and (
        _number("SLURM_TASK_PID") == os.getsid(0) != os.getpgrp()
    )


def _in_batch_script() -> bool:
    """Whether this is a batch script that was submitted from a task, and inherited its variables.

    The inherited ones count several tasks on this node, while the script's own SLURM_GTIDS lists
    one.
    """
    first_nodes = re.match(r"\d+", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    only_task_here = _number("SLURM_NODEID") == _number("SLURM_GTIDS") == 0
    return only_task_here and first_nodes is not None and int(first_nodes[0]) > 1


def _first_host(nodes: str) -> str:
    """Return the first host of a node list such as gpu[03-05,07],big1, or loopback for one node."""
    if not re.search(r"[,\[]", nodes):
        return nodes and LOOPBACK
    return re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).partition(",")[0]


def _number(variable: str) -> int:
    with suppress(KeyError, ValueError):
        return int(os.environ[variable])
    return -1
