"""Real torchrun agents on loopback. Two nodes are two agents in separate folders."""

import os
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from tests.harness import (
    TORCHRUN,
    TRAIN,
    alive,
    arguments,
    gap,
    meeting,
    state,
    summary,
    wait_until,
    write_images,
)

EXACT = ("parallel.exact=true", "parallel.micro_batch=4", "train.decay=0")


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def nodes(start, *each, folders=("a", "b")):
    address, agents = meeting(), []
    for rank, (folder, overrides) in enumerate(zip(folders, each, strict=True)):
        Path(folder).mkdir(exist_ok=True)
        options = ("--nnodes", 2, "--node-rank", rank, *address)
        agents.append(start(*TORCHRUN, *options, TRAIN[1], "parallel=ddp", *overrides, cwd=folder))
    return agents


@pytest.mark.slow
def test_two_nodes_train_and_resume_without_a_shared_folder(start, train):
    for agent in nodes(start, *[arguments(*EXACT)] * 2):
        agent.succeed()
    (run,) = Path("a/outputs").iterdir()
    assert not list(Path("b").glob("outputs/*"))
    assert summary(run)["devices"] == 2 and len(list(run.glob("events.*"))) == 1

    # The node that has the checkpoint is no longer the first.
    run.rename("a/run")
    again = ("resume=auto", "hydra.run.dir=run", "train.iterations=7", "device=cpu")
    outputs = [agent.succeed() for agent in nodes(start, again, again, folders=("b", "a"))]
    assert "Resuming at iteration 4" in outputs[0] and "ITER" not in outputs[1]
    assert gap(state(train(*EXACT, "train.iterations=7")), state("b/run")) == 0


@pytest.mark.parametrize("what", ["config", "data"])
def test_nodes_that_differ_are_refused(start, what):
    write_images("a/images")
    write_images("b/images", seed=int(what == "data"))
    first = arguments("data=folder", "data.root=images")
    second = [*first, "train.lr=0.5"] if what == "config" else first
    for agent in nodes(start, first, second):
        result = agent.result()
        key = "train.lr" if what == "config" else "data.root"
        assert result.status != 0 and f"differ: {key}" in result.output, result.output
    assert not list(Path().glob("*/outputs/*"))


def test_the_older_launcher_works_as_torchrun_does(start, train):
    launcher = (sys.executable, "-m", "torch.distributed.launch", "--nproc-per-node", 2, *meeting())
    start(*launcher, TRAIN[1], *arguments(*EXACT, "parallel=ddp", "hydra.run.dir=two")).succeed()
    assert summary("two")["devices"] == 2 and gap(state(train(*EXACT)), state("two")) == 0


@pytest.mark.slow
def test_a_stopped_rank_ends_the_job_by_name(start):
    overrides = arguments("parallel=ddp", "train.iterations=1e6", "parallel.timeout=4")
    agent = start(*TORCHRUN, "--nproc-per-node", 2, *meeting(), TRAIN[1], *overrides)
    workers = agent.wait_for("ITER 2:").children()
    workers[1].suspend()
    agent.wait_for("rank 1 has given no sign of life for 4 s")
    wait_until(lambda: not alive(workers[0]))


def test_several_workers_need_ddp(start):
    result = start(*TORCHRUN, "--nproc-per-node", 2, *meeting(), TRAIN[1], *arguments()).result()
    assert result.status != 0 and result.output.count("Add parallel=ddp") == 1, result.output


@pytest.mark.slow
def test_a_restart_after_a_killed_worker_ends_with_the_same_weights(start, train):
    common = (*EXACT, "train.iterations=60", "checkpoint.every=5")
    overrides = arguments(*common, "parallel=ddp", "resume=auto", "hydra.run.dir=run")
    options = ("--nproc-per-node", 2, "--max-restarts", 1, *meeting())
    agent = start(*TORCHRUN, *options, TRAIN[1], *overrides).wait_for("ITER 7:")
    agent.children()[1].kill()
    assert "Resuming at iteration" in agent.succeed()
    assert gap(state(train(*common, folder="whole")), state("run")) == 0


WATCHED = """
import atexit, gc, os, pathlib, sys
from wgan.cli.main import main

def note_threads(when):
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    pathlib.Path(f"{when}.{os.environ['RANK']}").write_text("".join(names))

gc.disable()  # or a chance collection frees the group, and hides that nothing else would
atexit.register(note_threads, "at_exit")  # the first to register is the last to run
try:
    main(["train", *sys.argv[1:]])
finally:
    note_threads("before")
"""


@pytest.mark.slow
@pytest.mark.parametrize("exact", ["false", "true"])
def test_no_gloo_thread_is_left_when_python_shuts_down(start, exact):
    """Now and then one would abort a finished worker, and torchrun would call the job failed."""
    Path("watched.py").write_text(WATCHED)
    overrides = arguments("parallel=ddp", f"parallel.exact={exact}")
    start(*TORCHRUN, "--nproc-per-node", 2, *meeting(), "watched.py", *overrides).succeed()
    for rank in 0, 1:
        assert "gloo_runloop" in Path(f"before.{rank}").read_text()
        assert "gloo_runloop" not in Path(f"at_exit.{rank}").read_text()


def test_no_worker_outlives_a_killed_agent(start):
    overrides = arguments("parallel=ddp", "train.iterations=1e6")
    agent = start(*TORCHRUN, "--nproc-per-node", 2, *meeting(), TRAIN[1], *overrides)
    workers = agent.wait_for("ITER 2:").children()
    assert len(workers) == 2 and len(list(Path("outputs").iterdir())) == 1
    agent.popen.kill()
    wait_until(lambda: not any(map(alive, workers)))


def test_a_worker_that_fails_alone_ends_the_job_at_once(start):
    """In the next trial it would be out of step, and NCCL's shutdown would wait for its peers."""
    Path("watched.py").write_text(WATCHED)
    overrides = arguments("-m", "seed=0,1", "parallel=ddp", "hydra.sweep.dir=sweep")
    with FileLock("sweep/0/.lock"):  # only rank 0 asks for it
        agent = start(*TORCHRUN, "--nproc-per-node", 2, *meeting(), "watched.py", *overrides)
        result = agent.result()
    assert result.status != 0 and "another run is using" in result.output, result.output
    assert not Path("sweep/1").exists() and not Path("at_exit.0").exists()


def test_no_rank_writes_to_an_earlier_sweep(start, wgan):
    """The second node starts alone, so that it cannot be ended before it would write."""
    assert wgan("train", *arguments("-m", "seed=0", "hydra.sweep.dir=sweep")).status == 0
    before = Path("sweep/multirun.yaml").read_text()
    second = {"RANK": "1", "WORLD_SIZE": "2", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    overrides = arguments("-m", "seed=5", "parallel=ddp", "hydra.sweep.dir=sweep")
    result = start(*TRAIN, *overrides, env=os.environ | second).result()
    assert result.status == 1 and "already holds a sweep" in result.output, result.output
    assert Path("sweep/multirun.yaml").read_text() == before
