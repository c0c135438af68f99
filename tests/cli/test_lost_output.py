"""Output that cannot be written: its reader has gone, its disk is full, or it is closed."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import PATIENCE, TRAIN, arguments, summary, write_images

WGAN = (sys.executable, "-m", "wgan")
LOST = b"WARNING: output is being lost: No space left on device. Send it elsewhere.\n"


@pytest.fixture(autouse=True)
def buffered(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


@pytest.fixture
def unread(closed_pipe):
    def call(*command, stderr=closed_pipe):
        return subprocess.run(command, stdout=closed_pipe, stderr=stderr, timeout=PATIENCE)

    return call


@pytest.mark.parametrize("mode", [(), ("parallel=ddp", "parallel.devices=2")])
def test_a_run_finishes_and_exits_with_0(unread, mode):
    photos = f"data.root={write_images('photos')}"
    words = arguments("data=folder", photos, *mode)
    result = unread(*TRAIN, *words, "hydra.run.dir=run")
    assert (summary("run")["status"], summary("run")["iteration"]) == ("finished", 4)
    assert result.returncode == 0


def test_a_finished_run_exits_with_0_again(unread, run, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    assert unread(*TRAIN, f"resume={run}").returncode == 0


def test_a_diverged_run_keeps_its_status(unread):
    assert unread(*TRAIN, *arguments("train.lr=1e9", "hydra.run.dir=run")).returncode == 3


def test_a_refusal_keeps_its_status(unread):
    assert unread(*TRAIN, "train.lr=fast").returncode == 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["-m", "sweep=side_by_side"])
def test_a_sweep_goes_on_without_a_word(unread, kind):
    words = arguments("seed=0,1", "hydra.sweep.dir=sweep")
    result = unread(*TRAIN, kind, *words, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (0, b"")
    assert summary("sweep/0")["status"] == summary("sweep/1")["status"] == "finished"


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("words", ["rank run", "train --info", "train --cfg job"])
def test_a_report_ends_without_a_word(unread, run, monkeypatch, unbuffered, words):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    result = unread(*WGAN, *words.split(), stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (0, b"")


def redirected(redirection, *command):
    shell = ("sh", "-c", f'exec "$@" {redirection}', "sh")
    return subprocess.run([*shell, *command], capture_output=True, timeout=PATIENCE)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_named_and_fails_a_report_but_no_run():
    for words, status in [
        (("train", *arguments("hydra.run.dir=run")), 0),
        (("train", "sweep=side_by_side", *arguments("hydra.sweep.dir=sweep")), 0),
        (("rank", "run"), 1),
        (("--help",), 1),
        (("train", "-cjob"), 1),
        (("train", "--version"), 1),
    ]:
        result = redirected(">/dev/full", *WGAN, *words)
        processes = 2 if "sweep=side_by_side" in words else 1  # each warns once
        assert result.returncode == status
        assert result.stderr in [LOST * count for count in range(1, processes + 1)]
    assert summary("run")["status"] == "finished"


@pytest.mark.slow
def test_streams_that_are_closed_from_the_start():
    words = arguments("parallel=ddp", "parallel.devices=2", "hydra.run.dir=run")
    assert redirected(">&- 2>&-", *TRAIN, *words).returncode == 0
    assert summary("run")["status"] == "finished"
    result = redirected("2>&-", *TRAIN, "train.lr=fast")
    assert (result.returncode, result.stdout) == (1, b"")
