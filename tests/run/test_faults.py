"""Real processes meet real signals, full disks and dying peers."""

import os
import re
import resource
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.harness import (
    TRAIN,
    alive,
    arguments,
    contents,
    curve,
    gap,
    last,
    net,
    slow,
    state,
    summary,
    wait_until,
)
from wgan.system import state_dicts, stop

ENDLESS = ("train.iterations=1e6", "train.decay=0", "hydra.run.dir=run")


@pytest.mark.parametrize(
    ("mode", "number"),
    [
        ("single", signal.SIGINT),
        ("dp", signal.SIGTERM),
        ("ddp", signal.SIGINT),
        slow("ddp", signal.SIGTERM),
        slow("single", signal.SIGUSR1),
        slow("ddp", signal.SIGUSR2),
        slow("single", signal.SIGHUP),
        slow("ddp", signal.SIGHUP),
    ],
)
def test_a_signal_saves_and_the_printed_command_resumes(start, wgan, train, mode, number):
    exact = ("parallel.exact=true", "parallel.micro_batch=4")
    command = (*TRAIN, *arguments(*ENDLESS, f"parallel={mode}", *exact))
    process = start(*command, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    process.wait_for("ITER 2:")
    workers = process.children()
    os.killpg(process.popen.pid, number)
    result = process.result()
    assert result.status == 128 + number and "Traceback" not in result.output, result.output
    assert not any(map(alive, workers))
    stopped = summary("run")["iteration"]
    assert summary("run")["status"] == "interrupted" and last("run")["iteration"] == stopped

    command = shlex.split(result.output.splitlines()[-1])
    assert command[:3] == ["python", str(TRAIN[1]), f"resume={Path('run').resolve()}"]
    assert f"parallel={mode}" in command
    total = f"train.iterations={stopped + 2}"
    assert wgan("train", *command[2:], "parallel=single", total).status == 0
    assert gap(state(train(total, "train.decay=0", *exact, folder="whole")), state("run")) == 0


@pytest.mark.parametrize(
    ("mode", "number"),
    [("single", signal.SIGINT), ("ddp", signal.SIGINT), ("ddp", signal.SIGTERM)],
)
def test_a_signal_does_not_wait_for_the_data(start, mode, number):
    data = ("data=dataset", "data._target_=tests.nets.never_loading")
    process = start(*TRAIN, *arguments(*ENDLESS, *data, f"parallel={mode}"))
    workers = process.wait_for("Loading").children()
    os.killpg(process.popen.pid, number)
    result = process.result()
    assert result.status == 128 + number and "Traceback" not in result.output, result.output
    assert "Error" not in result.output and not any(map(alive, workers))
    assert not Path("run/checkpoints").exists()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["parallel=single", "parallel=ddp", "sweep=side_by_side"])
def test_a_signal_ends_a_sweep(start, wgan, how):
    pool = how.startswith("sweep")
    overrides = ("-m", "seed=0,1,2", how, *ENDLESS[:2], "hydra.sweep.dir=sweep")
    process = start(*TRAIN, *arguments(*overrides, *["hydra.launcher.n_jobs=2"] * pool))
    process.wait_for("ITER 2:", 1 + pool).popen.terminate()
    result = process.result()
    assert result.status == 128 + signal.SIGTERM and "Traceback" not in result.output, result.output
    runs = [path.parent for path in Path("sweep").glob("*/train.log")]
    assert [summary(run)["status"] for run in runs] == ["interrupted"] * (1 + pool)
    assert all(last(run)["iteration"] == summary(run)["iteration"] for run in runs)
    assert result.output.count(f"resume=auto hydra.sweep.dir={Path('sweep').resolve()}\n") == 1
    assert "None has finished" in wgan("rank", "sweep").output


def test_a_grid_from_a_checkpoint_is_not_told_to_resume_without_it(start, run):
    overrides = ("-m", f"resume={run}", "train.lr=1e-3,2e-3", *ENDLESS[:2])
    process = start(*TRAIN, *arguments(*overrides))
    process.wait_for("ITER 6:").popen.terminate()
    result = process.result()
    assert result.status == 128 + signal.SIGTERM and "resume=auto" not in result.output


@pytest.mark.parametrize("mode", ["single", "ddp"])
def test_kill_9_during_a_save(start, wgan, mode):
    process = start(*TRAIN, *arguments(*ENDLESS, f"parallel={mode}", "checkpoint.every=1"))
    workers = process.wait_for("ITER 3:").children()
    partial = Path("run/checkpoints/.last.pt.partial")
    while not partial.exists():
        assert process.popen.poll() is None
    process.popen.kill()
    wait_until(lambda: not any(map(alive, workers)))
    total = last("run")["iteration"] + 1
    assert wgan("train", "resume=run", f"train.iterations={total}").status == 0
    assert summary("run")["iteration"] == total and not list(partial.parent.glob(".*"))


def test_a_killed_worker_ends_the_job(start):
    process = start(*TRAIN, *arguments(*ENDLESS, "parallel=ddp")).wait_for("ITER 2:")
    workers = process.children()
    workers[1].kill()
    result = process.result()
    assert result.status == 1 and "Traceback" not in result.output, result.output
    assert result.output.count("Error") == 1 and "worker 1 was killed by SIGKILL" in result.output
    assert not alive(workers[0])


@pytest.mark.slow
def test_under_nohup_a_closed_terminal_stops_nothing(start):
    command = (*TRAIN, *arguments(*ENDLESS, "parallel=ddp"))
    process = start(*command, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    os.killpg(process.wait_for("ITER 2:").popen.pid, signal.SIGHUP)
    process.wait_for("ITER", process.output.count("ITER") + 20)


@pytest.mark.slow
@pytest.mark.parametrize("interrupted", [False, True])
def test_a_stopped_worker_ends_the_job_by_name(start, interrupted):
    process = start(*TRAIN, *arguments(*ENDLESS, "parallel=ddp", "parallel.timeout=4"))
    workers = process.wait_for("ITER 2:").children()
    workers[0].suspend()
    if interrupted:
        process.popen.send_signal(signal.SIGINT)
    result = process.result()
    assert result.status == 1 and "rank 0 has given no sign of life for 4 s" in result.output
    assert (stop.NOT_SAVED in result.output) == interrupted
    assert not any(map(alive, workers))


@pytest.mark.slow
def test_a_worker_that_is_slow_outside_a_step_is_waited_for(train):
    slow = (net("generator", "SlowToSample"), "log.sample_every=2")
    run = train("parallel=ddp", "parallel.timeout=4", *slow)
    assert summary(run)["status"] == "finished" and summary(run)["train_seconds"] > 8


def test_the_advice_after_a_typo_is_a_rate_that_worked(run, wgan):
    result = wgan("train", f"resume={run}", "train.iterations=50", "train.lr=4000")
    assert result.status == 3 and result.output.endswith(" train.lr=0.004\n"), result.output


@pytest.mark.parametrize(
    ("overrides", "sign"),
    [
        ("train.lr=0.1 train.optimizer=adam train.iterations=60 log.every=60", "alike|no gradient"),
        (net("critic", "Dead"), "critic has no gradient"),
        ("train.lr=4e-3", None),
    ],
)
def test_a_collapsed_run_says_so_everywhere(wgan, overrides, sign):
    words = arguments(*overrides.split(), "log.sample_every=0", "hydra.run.dir=run")
    result = wgan("train", *words)
    assert result.status == 0 and summary("run")["status"] == "finished", result.output
    assert summary("run")["collapsed"] is bool(sign)
    assert ("collapsed" in wgan("rank", "run").output) == bool(sign)
    for text in result.output, Path("run/train.log").read_text():
        assert bool(re.search(f"has collapsed: .*({sign or ''}).*lower train.lr", text)) == bool(
            sign
        )


def test_a_raising_worker_is_reported_once(wgan):
    result = wgan("train", *arguments(*ENDLESS, "parallel=ddp", net("critic", "Failing")))
    assert result.status == 1 and "in worker 1" in result.output
    assert result.output.count("ValueError: the fault of rank one") == 1
    assert result.output.count('nets.py", line') == 1


@pytest.mark.parametrize(
    "overrides",
    [
        ("train.lr=1e3", "parallel=ddp"),
        ("train.lr=1e30", "log.every=1000"),
        ("train.lr=1e3", "parallel.exact=true"),
        ("train.lr=1e3", "precision=fp16"),
    ],
)
def test_divergence_stops_the_run_and_saves_nothing_bad(wgan, overrides):
    result = wgan("train", *arguments(*ENDLESS, "checkpoint.every=1", *overrides))
    assert result.status == 3 and re.search("diverged.*lower train.lr", result.output), (
        result.output
    )
    assert summary("run")["status"] == "diverged"
    for path in Path("run/checkpoints").glob("*.pt"):
        assert all(t.isfinite().all() for _, t in state_dicts.tensors(torch.load(path)))


def test_a_full_disk_leaves_earlier_checkpoints_whole(run, start):
    before = contents(run / "checkpoints")

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    result = start(*TRAIN, f"resume={run}", "train.iterations=6", preexec_fn=little_room).result()
    assert result.status == 1 and "Traceback" not in result.output
    assert re.search(r"cannot write .*\.pt.*Free some space", result.output)
    assert before == contents(run / "checkpoints")
    assert summary(run)["status"] == "interrupted"


@pytest.mark.parametrize("room", [0, 1000, 1_000_000])
def test_a_sweep_on_a_full_disk_says_so(room):
    result = subprocess.run(
        [*TRAIN, *arguments("-m", "seed=0,1")],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and "Free some space" in result.stderr, result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("blocked", ["samples/0000008.png", "checkpoints/best.pt"])
def test_a_resume_makes_up_a_failed_picture_or_evaluation(train, refused, wgan, blocked):
    overrides = (
        "train.iterations=8",
        "checkpoint.every=4",
        "log.evaluate_every=8",
        "log.evaluate_samples=20",
    )
    command = arguments(*overrides, "resume=auto", "hydra.run.dir=run")
    obstacle = Path("run", blocked)
    obstacle.mkdir(parents=True)
    refused(f"cannot write .*{blocked}", "train", *command)
    obstacle.rmdir()
    assert wgan("train", *command).status == 0

    whole = train(*overrides, folder="whole")
    assert obstacle.is_file() and summary("run")["quality"] == summary(whole)["quality"]
    assert curve("run", "quality/frechet_distance") == curve(whole, "quality/frechet_distance")


def test_a_read_only_folder(run, start):
    run.chmod(0o555)
    # root may write anywhere, unless it gives that right up.
    as_user = ("setpriv", "--bounding-set=-dac_override") if os.geteuid() == 0 else ()
    result = start(*as_user, *TRAIN, f"resume={run}", "train.iterations=6").result()
    assert result.status == 1 and "Traceback" not in result.output
    assert re.search("cannot write .*Permission denied", result.output), result.output
    assert last(run)["iteration"] == 4


def test_out_of_memory_suggests_what_then_works(refused, train):
    greedy = (net("critic", "Greedy"), "log.sample_every=0", "train.batch_size=20")
    refused("out of memory.*parallel.micro_batch", "train", *arguments(*greedy))
    refused(
        "fewer than 8 samples.*micro_batch=2",
        "train",
        *arguments(*greedy, "parallel.micro_batch=8"),
    )
    assert summary(train(*greedy, "parallel.micro_batch=5"))["status"] == "finished"


def test_a_later_ctrl_c_quits_at_once(start):
    program = (
        "import signal; from wgan.system import stop; stop.listen()\n"
        "for _ in range(2): signal.raise_signal(signal.SIGINT)\n"
        "print('still here', flush=True); stop.PATIENCE_SECONDS = -1\n"
        "signal.raise_signal(signal.SIGINT)"
    )
    result = start(sys.executable, "-c", program).result()
    assert (result.status, result.output) == (130, f"still here\n{stop.NOT_SAVED}\n")
