import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import yaml
from PIL import Image

from tests.harness import TRAIN, arguments, curve, events, gap, last, state, summary, wait_until

SCALARS = ("cost/D", "cost/G", "cost/wasserstein", "cost/penalty", "critic/gradient_norm")


def test_a_run_folder(train):
    run = train("train.iterations=5", "log.every=2", "log.sample_every=3", "log.gradients=true")
    log = (run / "train.log").read_text()
    assert re.findall(r"(?m)^ITER (\d): D cost -?\d+\.\d{3}, G cost -?\d+\.\d{3}$", log) == [*"245"]
    pictures = sorted(path.name for path in (run / "samples").iterdir())
    assert pictures == ["0000003.png", "0000005.png", "real.png"]
    assert yaml.safe_load((run / ".hydra" / "config.yaml").read_text()) == last(run)["config"]

    told, tags = summary(run), events(run)
    assert [told[key] for key in ("status", "iteration", "parallel", "devices")] == [
        "finished",
        5,
        "single",
        1,
    ]
    assert (
        told["versions"]["torch"] == torch.__version__
        and "cores of" in told["versions"]["hardware"]
    )
    for tag in SCALARS:
        assert curve(run, tag)[-1] == (5, pytest.approx(told["costs"][tag]))
    assert [step for step, _ in curve(run, "speed/images_per_second")] == [2, 4, 5]
    assert {"samples/real", "samples/generated", "critic/input_gradient"} < tags.keys()
    assert {
        "config/text_summary",
        "gradients/critic.0",
        "gradients/critic.0/channels",
    } < tags.keys()
    assert all("subset" in str(place) for place in (log, told["data"], tags["data/text_summary"]))


def test_a_terminal_gets_one_bar_with_the_costs():
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
    command = [*TRAIN, *arguments("parallel=ddp")]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    assert process.returncode == 0
    assert re.search(r"4/4 \[\d+:\d+<\d+:\d+.*D cost", shown.decode())
    assert b"ITER" not in shown and shown.count(b"ddp: 2 workers on the CPU") == 1
    assert b"Warning" not in shown


@pytest.mark.slow
def test_two_ddp_runs_at_once_on_loopback_only(start):
    runs = [start(*TRAIN, *arguments("parallel=ddp", "train.iterations=100")) for _ in range(2)]
    first = runs[0].wait_for("ITER 1:")
    listening = [
        connection.laddr.ip
        for process in (first.popen, *first.children())
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert listening and set(listening) <= {"127.0.0.1", "::1"}
    assert all(run.succeed().count("ITER 100:") == 1 for run in runs)
    one, other = Path("outputs").iterdir()
    assert len(list(one.glob("events.*"))) == 1 and summary(one)["devices"] == 2
    assert gap(state(one), state(other)) == 0


def test_a_run_records_the_commit_of_the_working_folder(train):
    assert summary(train(folder="a"))["versions"]["git_commit"] is None
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    for words in ("init", "-q"), ("commit", "-q", "--allow-empty", "-m", "first"):
        subprocess.run([*git, *words], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert summary(train())["versions"]["git_commit"] == commit


def test_the_grids_of_many_classes_are_bounded(train, wgan):
    np.savez("many.npz", images=np.zeros((300, 16, 16), np.uint8), labels=np.arange(300))
    run = train("data=array", "data.root=many.npz", "data.size=16", "model.conditional=true")
    assert Image.open(run / "samples" / "0000004.png").size == (10 * 18 + 2, 20 * 18 + 2)
    assert wgan("sample", run, "--out", "grid.png").status == 0
    assert Image.open("grid.png").size == (18 * 18 + 2, 17 * 18 + 2)


def test_the_real_tensorboard_has_the_overview(train, tensorboard):
    train("log.evaluate_every=2", "log.evaluate_samples=20", folder="logs/run")
    board = tensorboard("logs")
    charts = wait_until(board.overview)
    assert charts.pop("D cost")["multiline"]["tag"] == ["^cost/D$"] and charts.pop("G cost")
    assert {"recall: higher is better", "frechet_distance: lower is better"} < charts.keys()
    counts, *margins = (chart["margin"]["series"][0] for chart in charts.values())
    assert all(margin["lower"] == f"{margin['value']}_real" for margin in margins)
    drawn = {tag for margin in margins for tag in margin.values()}
    assert drawn == {tag for tag in events("logs/run") if tag.startswith("quality/")}
    assert curve("logs/run", counts["value"]) == [(2, 20), (4, 20)]


def test_a_sweeps_trials_do_not_shade_each_other(wgan, tensorboard):
    scored = "log.evaluate_every=4", "log.evaluate_samples=20"
    assert wgan("train", *arguments("-m", "seed=0,1", *scored, "hydra.sweep.dir=logs")).status == 0
    chart = wait_until(tensorboard("logs").overview)["recall: higher is better"]
    assert set(chart["margin"]["series"][0].values()) == {"quality/recall"}


def test_by_default_a_short_run_gets_a_curve_and_ends_with_all_samples(train, wgan):
    run = train("train.iterations=30", "log.evaluate_every=auto", "log.evaluate_samples=300")
    assert [step for step, _ in curve(run, "quality/frechet_distance")] == [10, 20, 30]
    printed = wgan("evaluate", run, "--json").output
    assert str(summary(run)["quality"]["frechet_distance"])[:5] in printed


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (
            "train.augment=[flip,shift]",
            [
                "optimiser muon, betas [0.0,0.99], weight decay 0.02",
                "learning rates critic 0.004, generator 0.0012, "
                "falling over the last 80% of the run",
                "critic steps 1 for each generator step",
                "loss gp(penalty_weight=2.0)",
                "augmentation flip, shift",
                "EMA decay up to 0.999",
            ],
        ),
        (
            "loss=clip train.decay=0 train.average=0",
            [
                "optimiser rmsprop",
                "learning rates critic 0.0005, generator 0.0005, constant",
                "critic steps 5 for each generator step",
                "loss clip(clip=0.01)",
                "augmentation none",
                "EMA none",
            ],
        ),
    ],
)
def test_the_log_opens_with_the_recipe(train, overrides, expected):
    lines = (train(*overrides.split()) / "train.log").read_text().splitlines()
    assert lines[1] == "Recipe: 4 iterations at batch 10"
    assert [" ".join(line.split()) for line in lines[2:8]] == expected


def test_the_recipe_has_the_weight_that_a_users_loss_keeps(train):
    log = (train("loss._target_=examples.hinge.Hinge") / "train.log").read_text()
    assert "examples.hinge.Hinge(penalty_weight=1.0)" in log
