"""Which launcher a process finds in its variables, and where its ranks meet."""

import os
import random

import pytest

from tests.harness import srun_task
from wgan.system import cluster

TORCHRUN = {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "4"}


@pytest.fixture
def launcher(monkeypatch):
    def call(variables):
        monkeypatch.setattr(os, "environ", variables)
        return cluster.launcher()

    return call


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, None),
        ({"RANK": "8"}, None),
        ({"RANK": "0", "WORLD_SIZE": "1"}, None),
        (srun_task(0, size=1), None),
        (srun_task(1), ("srun", 1, 2)),
        (srun_task(0, SLURM_GTIDS="0,1", SLURM_STEP_TASKS_PER_NODE=2), ("srun", 0, 2)),
        (srun_task(0, SLURM_GTIDS=0, SLURM_STEP_TASKS_PER_NODE="1(x2)"), ("srun", 0, 2)),
        (srun_task(0, SLURM_GTIDS=0, SLURM_STEP_TASKS_PER_NODE=2), None),  # submitted by a task
        (srun_task(1, size=16) | TORCHRUN, ("torchrun", 5, 8)),
        (srun_task(1, RANK=0, WORLD_SIZE=2), ("srun", 1, 2)),  # exported by the batch script
        (srun_task(1, PMI_RANK=1, PMI_SIZE=2), ("srun", 1, 2)),
        (srun_task(1, OMPI_COMM_WORLD_RANK=6, OMPI_COMM_WORLD_SIZE=8), ("mpirun", 6, 8)),
        (srun_task(1, RANK=6, WORLD_SIZE=8), ("WORLD_SIZE", 6, 8)),
    ],
)
def test_the_innermost_launcher_counts(launcher, variables, expected):
    found = launcher(variables)
    assert (found and (found.name, found.rank, found.size)) == expected


@pytest.mark.parametrize(
    ("session", "group", "tasks"),
    [(10, 11, None), (10, 10, 4), (7, 10, 4)],
    ids=["typed in the shell", "the task with the terminal", "a later srun's task"],
)
def test_a_command_in_an_interactive_shell_has_no_peers(
    launcher, monkeypatch, session, group, tasks
):
    monkeypatch.setattr(os, "getsid", lambda _: session)
    monkeypatch.setattr(os, "getpgrp", lambda: group)
    found = launcher(srun_task(0, size=4, SLURM_PTY_PORT=1, SLURM_TASK_PID=10))
    assert (found and found.size) == tasks


@pytest.mark.parametrize(
    ("nodes", "host"),
    [
        ("gpu7", "127.0.0.1"),
        ("gpu7,gpu9", "gpu7"),
        ("gpu[008-011,020],big1", "gpu008"),
        ("a-1,gpu[2,3]", "a-1"),
        ("rack[1-2]-n[03,05].ib", "rack1-n03.ib"),
    ],
)
def test_tasks_meet_on_the_first_node(launcher, nodes, host):
    assert launcher(srun_task(1, SLURM_STEP_NODELIST=nodes)).address(())[0] == host


def test_a_given_address_comes_first(launcher):
    assert launcher(srun_task(1, MASTER_ADDR="head", MASTER_PORT=5)).address(()) == ("head", 5)
    assert launcher(srun_task(1, MASTER_ADDR="localhost")).address(())[0] == "127.0.0.1"


def test_jobs_steps_and_commands_have_ports_of_their_own(launcher):
    def port(variables, command=()):
        return launcher(variables).address(command)[1]

    for job in random.Random(0).sample(range(2**26), 5):
        near = [(job + later, step) for later in range(200) for step in range(10)]
        ports = {port(srun_task(0, job=number, SLURM_STEP_ID=step)) for number, step in near}
        assert len(ports) == len(near) and 1024 < min(ports) < max(ports) < 32768
    by_hand = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "head"}
    assert port(by_hand, ["seed=0"]) == port(by_hand | {"RANK": "1"}, ["seed=0"])
    assert port(by_hand, ["seed=0"]) != port(by_hand, ["seed=1"])
