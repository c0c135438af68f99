"""Real processes with the variables that each launcher sets, so that no SLURM is needed."""

import os
import signal
import socket
import sys
from pathlib import Path
from unittest import mock

import psutil
import pytest

from tests.harness import (
    TRAIN,
    arguments,
    gap,
    in_workers,
    last,
    net,
    new_job,
    srun_task,
    state,
    summary,
    wait_until,
)
from wgan.system.files import locked

EXACT = ("parallel.exact=true", "parallel.micro_batch=4", "train.decay=0")
ENDLESS = ("train.iterations=1e6", "hydra.run.dir=run")
BATCH_BODY = {"SLURM_JOB_ID": "1", "SLURM_PROCID": "0", "SLURM_NTASKS": "4"}
MPI = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}
BY_HAND = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}


@pytest.fixture
def srun(start):
    def call(*overrides, job=0):
        command = (*TRAIN, *arguments("parallel=ddp", *overrides))
        return [
            start(*command, env=os.environ | srun_task(rank, job=new_job() + job))
            for rank in (0, 1)
        ]

    return call


@pytest.fixture
def variables():
    """Sets them in this process, until the test ends."""
    with mock.patch.dict(os.environ):
        yield os.environ.update


def listening(process):
    found = process.net_connections("inet")
    return {each.laddr.ip for each in found if each.status == psutil.CONN_LISTEN}


@pytest.mark.slow
def test_two_jobs_on_one_node_each_train_as_single_does(srun, train):
    jobs = [srun("precision=fp64", f"seed={seed}", job=seed) for seed in (0, 1)]
    for first, second in jobs:
        assert "2 workers" in first.succeed() and second.succeed() == ""
    runs = sorted(Path("outputs").iterdir(), key=lambda run: last(run)["config"]["seed"])
    for seed, run in zip((0, 1), runs, strict=True):
        alone = train("precision=fp64", f"seed={seed}", folder=f"alone{seed}")
        assert summary(run)["devices"] == 2 and gap(state(alone), state(run)) < 1e-8


def test_ranks_may_be_dealt_to_the_nodes_in_turn_and_unevenly(start, train):
    """Without a shared folder, and with the checkpoint on the second node alone."""
    train(*EXACT, "train.iterations=2", folder="1/run")
    Path("0").mkdir()
    words = arguments("parallel=ddp", "resume=auto", "hydra.run.dir=run")
    where = {"SLURM_STEP_NODELIST": "localhost,other", "GLOO_SOCKET_IFNAME": "lo"}
    tasks = []
    for rank, node in enumerate("010"):
        task = srun_task(rank, 3, new_job(), SLURM_NODEID=node, SLURM_LOCALID=rank // 2, **where)
        tasks.append(start(*TRAIN, *words, cwd=node, env=os.environ | task))
    outputs = [task.succeed() for task in tasks]
    assert "3 workers" in outputs[0] and "2 nodes" in outputs[0]
    assert gap(state(train(*EXACT)), state("0/run")) == 0


def test_plain_variables_need_no_port_and_every_rank_gets_the_model(start, train):
    program = "import sys, wgan; print('model', wgan.train(*sys.argv[1:]).run)"
    command = (sys.executable, "-c", program, *arguments(*EXACT, "parallel=ddp"))
    ranks = [start(*command, env=os.environ | BY_HAND | {"RANK": rank}) for rank in "01"]
    outputs = [rank.succeed() for rank in ranks]
    (run,) = Path("outputs").resolve().iterdir()
    assert all(output.endswith(f"model {run}\n") for output in outputs)
    assert summary(run)["devices"] == 2 and gap(state(train(*EXACT)), state(run)) == 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (MPI, "mpirun.*one of 2.*Set MASTER_ADDR"),
        ({"PMI_RANK": "1", "PMI_SIZE": "2"} | BATCH_BODY, "mpirun.*Set MASTER_ADDR"),
        ({"RANK": "1", "WORLD_SIZE": "2"}, "Set MASTER_ADDR"),
        (BY_HAND | {"RANK": "2"}, "RANK is '2'.*from 0 to 1"),
        (BY_HAND | {"RANK": ""}, "RANK is ''"),
        ({"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}, "RANK is not set"),
        (BY_HAND | {"MASTER_PORT": "http"}, "MASTER_PORT is 'http'"),
    ],
)
def test_what_cannot_be_joined_is_refused(variables, refused, given, message):
    variables(given)
    refused(message, "train", *arguments("parallel=ddp"))
    assert not list(Path().glob("outputs/*"))


def test_a_port_that_is_taken_and_a_rank_that_never_comes_are_named(
    variables, refused, monkeypatch
):
    monkeypatch.setattr("wgan.parallel.rendezvous.LEAST_SECONDS", 0)
    words = ("train", *arguments("parallel=ddp", "parallel.timeout=0.1"))
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = str(other.getsockname()[1])
        variables(BY_HAND | {"MASTER_PORT": port})
        refused(f"cannot listen on port {port}.*MASTER_PORT", *words)
    variables({"RANK": "1"})
    refused(f"rank 0 at 127.0.0.1:{port} did not join", *words)
    variables({"RANK": "0", "WORLD_SIZE": "3"})
    refused("ranks 1, 2 did not join", *words)


def test_the_body_of_a_batch_script_starts_its_own_workers(variables, train):
    variables(BATCH_BODY | {"WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1"})
    assert summary(train("parallel=ddp"))["devices"] == 2


def test_tasks_in_another_mode_are_separate_runs_and_say_so(variables, wgan):
    for rank in 0, 1:
        variables(srun_task(rank))
        result = wgan("train", *arguments(f"seed={rank}"))
        assert result.status == 0 and f"task {rank} of 2" in result.output, result.output
    logs = [path.read_text() for path in Path("outputs").glob("*/train.log")]
    assert len(logs) == 2 and all("each task is a separate run" in log for log in logs)
    with locked(Path("shared")):
        result = wgan("train", *arguments("hydra.run.dir=shared"))
    assert "another run is using" in result.output and "use parallel=ddp" in result.output


@pytest.mark.slow
def test_a_schedulers_signal_saves_and_the_requeued_job_goes_on(srun, train):
    words = (*EXACT, "resume=auto", "hydra.run.dir=run")
    tasks = srun(*words, "train.iterations=1e6")
    tasks[0].wait_for("ITER 2:")
    assert listening(tasks[0].popen) == {"127.0.0.1"}
    for task in tasks:
        task.popen.send_signal(signal.SIGUSR1)
    assert [task.result().status for task in tasks] == [128 + signal.SIGUSR1] * 2
    assert "srun [the same options] python" in tasks[0].output and tasks[1].output == ""

    total = f"train.iterations={summary('run')['iteration'] + 2}"
    outputs = [task.succeed() for task in srun(*words, total)]
    assert "Resuming" in outputs[0]
    assert gap(state(train(*EXACT, total, folder="whole")), state("run")) == 0


@pytest.mark.slow
@pytest.mark.parametrize("stopped", [False, True])
def test_a_sweep_of_several_ranks_leaves_one_folder(srun, stopped):
    tasks = srun("-m", "seed=0,1", *["train.iterations=1e6"] * stopped)
    if stopped:
        tasks[0].wait_for("ITER 2:")
        for task in tasks:
            task.popen.terminate()
    assert [task.result().status for task in tasks] == [143 * stopped] * 2
    (sweep,) = Path("outputs").iterdir()
    assert summary(sweep / "0")["devices"] == 2


@pytest.mark.slow
def test_a_rank_that_is_stuck_in_a_step_ends_every_task(srun):
    for task in srun(*ENDLESS, "parallel.timeout=4", net("critic", "Deadlocking")):
        result = task.result()
        assert result.status == 1 and "most recent call" not in result.output, result.output
        assert "stuck inside a step" in result.output and "rank 1 is behind" in result.output


@pytest.mark.slow
def test_a_frozen_task_is_killed_through_slurm(srun, monkeypatch):
    Path("scancel").write_text('#!/bin/sh\necho "$@" > cancelled\n')
    Path("scancel").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    first, second = srun(*ENDLESS, "parallel.timeout=4")
    first.wait_for("ITER 2:")
    second.popen.suspend()
    assert first.result().status == 1 and "rank 1 has given no sign of life" in first.output
    assert Path("cancelled").read_text() == f"--signal=KILL {new_job()}.0\n"


def submitit(*overrides):
    launcher = ("hydra/launcher=submitit_local", "hydra.sweep.dir=sweep")
    return (*TRAIN, *arguments("-m", *launcher, *overrides))


@pytest.mark.slow
def test_submitit_joins_its_tasks_and_requeues_after_the_save(start, train):
    common = (*EXACT, "train.iterations=40")
    two = ("parallel=ddp", "hydra.launcher.tasks_per_node=2")
    process, log = start(*submitit(*common, *two, "resume=auto")), Path("sweep/0/train.log")
    wait_until(lambda: log.exists() and "ITER 2:" in log.read_text())
    _controller, *tasks = process.children()
    for task in tasks:
        task.send_signal(signal.SIGUSR2)
    process.succeed()
    assert "and saved" in log.read_text() and "Resuming at iteration" in log.read_text()
    assert summary("sweep/0")["devices"] == 2 and gap(state(train(*common)), state("sweep/0")) == 0


def test_the_error_of_a_submitted_trial_reaches_the_command(start):
    two = ("parallel=ddp", "hydra.launcher.tasks_per_node=2")
    result = start(*submitit(*two, "data.root=nowhere")).result()
    assert result.status == 1 and "Traceback" not in result.output, result.output
    assert "trial 0 of the sweep failed: data.root: no MNIST" in result.output


def test_ctrl_c_says_that_submitted_jobs_go_on(wgan, monkeypatch):
    monkeypatch.setattr(
        "submitit.AutoExecutor.map_array", lambda *_: signal.raise_signal(signal.SIGINT)
    )
    result = wgan("train", *submitit()[len(TRAIN) :])
    assert result.status == 130 and "jobs are still running" in result.output, result.output
    assert "To finish the grid" not in result.output


def test_submitting_without_slurm_is_a_short_error(refused, monkeypatch):
    monkeypatch.setenv("PATH", "")
    refused("srun was not found", "train", *arguments("-m", "hydra/launcher=submitit_slurm"))


def nccl_settings(context):
    return os.environ["NCCL_RAS_ENABLE"], os.environ["TORCH_NCCL_DUMP_ON_TIMEOUT"]


def test_nccl_opens_no_fixed_port_and_leaves_no_mark_for_a_restart():
    assert in_workers(1, nccl_settings) == ("0", "0")
