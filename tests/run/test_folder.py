"""A run folder only grows."""

import random
import shutil
import signal
from pathlib import Path

import pytest
import torch

import wgan as package
from tests.harness import arguments, contents, curve, gap, last, net, state, summary
from wgan.core.gan import Gan
from wgan.system import state_dicts, stop

TINY = (net("generator", "Generator"), net("critic", "DenseCritic"), "log.sample_every=0")


def test_the_weights_that_a_run_finished_with_outlast_any_extension(train, wgan):
    run = train("checkpoint.every=1", "checkpoint.keep=1")
    samples = package.load(run).sample(2)
    for iterations in 8, 12:
        assert (
            wgan("train", f"resume={run}", f"train.iterations={iterations}", "train.lr=0.1").status
            == 0
        )
    names = sorted(path.name for path in (run / "checkpoints").iterdir())
    assert names == ["0000012.pt", "finished_0000004.pt", "finished_0000008.pt", "last.pt"]
    assert torch.equal(package.load(run / "checkpoints" / names[1]).sample(2), samples)


@pytest.mark.parametrize("named", [False, True])
def test_going_back_starts_a_new_folder_with_the_curves_so_far(train, wgan, named):
    run = train("train.iterations=6", "checkpoint.every=2")
    before = contents(run)
    words = (
        f"resume={run}/checkpoints/0000002.pt",
        "train.lr=1e-4",
        *["hydra.run.dir=run"] * named,
    )
    result = wgan("train", *words)
    assert result.status == 0 and "This is a new folder" in result.output, result.output
    (new,) = Path().glob("run_from_*" if named else "outputs/*")
    assert contents(run) == before and summary(new)["iteration"] == 6
    old_curve, new_curve = curve(run, "cost/D"), curve(new, "cost/D")
    assert new_curve[:2] == old_curve[:2] and new_curve != old_curve and len(new_curve) == 6


@pytest.mark.parametrize(("word", "status"), [("train.batch_size=20", 1), ("train.lr=1e30", 3)])
def test_a_resume_that_fails_in_its_first_step_changes_nothing(train, wgan, word, status):
    run = train(
        net("critic", "Greedy"), "train.batch_size=4", "checkpoint.every=2", "log.sample_every=0"
    )
    shutil.copy(run / "checkpoints/0000002.pt", run / "checkpoints/last.pt")
    before = contents(run)
    assert wgan("train", f"resume={run}", "trust=true", word).status == status
    assert contents(run) == before


def test_nothing_is_written_through_a_link_to_a_file(train, wgan):
    run = train("log.evaluate_every=4", "log.evaluate_samples=20")
    names = ["train.log", "summary.json", ".lock", ".hydra/config.yaml", "checkpoints/best.pt"]
    names += ["checkpoints/.last.pt.partial", "checkpoints/0000005.pt", "samples/0000005.png"]
    names += ["events.out.tfevents.1.000000.host"]
    Path("mine").mkdir()
    for number, name in enumerate(names):
        Path(f"mine/{number}").write_text("mine")
        (run / name).unlink(missing_ok=True)
        (run / name).symlink_to(Path(f"mine/{number}").resolve())
    before = contents("mine")
    assert wgan("train", f"resume={run}", "train.iterations=5").status == 0
    assert contents("mine") == before and "mine" not in (run / "train.log").read_text()


@pytest.mark.parametrize("name", ["sweep/0/samples", "sweep/0/.hydra", "sweep/0"])
def test_no_folder_but_checkpoints_may_be_a_link(wgan, refused, name):
    words = ("-m", "seed=0", "resume=auto", "hydra.sweep.dir=sweep")
    assert wgan("train", *arguments(*words)).status == 0
    Path(name).rename("mine")
    Path(name).symlink_to(Path("mine").resolve())
    Path("mine/0000005.png").write_text("mine")
    before = contents("mine")
    refused(f"{name} is a link", "train", *arguments(*words, "train.iterations=5"))
    assert contents("mine") == before


def test_linked_folders_of_ones_own_work(train, wgan):
    Path("disk/checkpoints").mkdir(parents=True), Path("disk/outputs/run").mkdir(parents=True)
    Path("outputs").symlink_to("disk/outputs")
    Path("outputs/run/checkpoints").symlink_to(Path("disk/checkpoints").resolve())
    train(folder="outputs/run")
    assert wgan("train", "resume=outputs/run/checkpoints/last.pt", "train.iterations=5").status == 0
    assert last("disk")["iteration"] == summary("outputs/run")["iteration"] == 5


def test_a_refused_start_leaves_no_folder_and_takes_none_away(refused):
    Path("empty").mkdir()
    for folder in "new/deep/run", "empty":
        refused("no MNIST", "train", "data.root=nowhere", f"hydra.run.dir={folder}")
    assert [path.name for path in Path().iterdir()] == ["empty"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_no_sequence_of_commands_loses_a_finished_model_or_its_curve(wgan, monkeypatch, seed):
    draw, finished, stop_at, step = random.Random(seed), [], [0], Gan.step

    def stopping_step(gan):
        if gan.iteration + 2 == stop_at[0]:
            signal.raise_signal(signal.SIGTERM)
        step(gan)

    monkeypatch.setattr(Gan, "step", stopping_step)
    for turn in range(10):
        runs = sorted(path.parent.parent for path in Path().glob("**/checkpoints/last.pt"))
        move, done = draw.choice(["start", "go on", "go on", "go back"]) if runs else "start", 0
        if move == "start":
            words = arguments(*TINY, f"checkpoint.keep={draw.randrange(3)}", "checkpoint.every=2")
            words.append(f"hydra.run.dir={draw.choice([*runs, f'run{turn}'])}")
        else:
            run = draw.choice(runs)
            file = draw.choice(sorted(run.glob("checkpoints/*.pt"))) if move == "go back" else run
            done = (torch.load(file) if file.is_file() else last(run))["iteration"]
            words = [f"resume={file}", "trust=true", *draw.choice([[], [f"hydra.run.dir={run}"]])]
        total = done + draw.randrange(move == "start", 6)
        stop_at[0] = draw.choice([0, 0, done + draw.randrange(2, 5)])
        result = wgan(
            "train", *words, f"train.iterations={total}", f"train.lr={draw.uniform(1e-4, 1e-2)}"
        )
        assert result.status in (0, 143) or "already holds a run" in result.output, result.output
        stop._received.clear()

        for run in (path.parent for path in Path().glob("**/summary.json")):
            if summary(run)["status"] == "finished":
                finished.append((run, state(run), curve(run, "cost/D")))
        for run, weights, costs in finished:
            saved = (dict(state_dicts.tensors(torch.load(p))) for p in run.glob("checkpoints/*.pt"))
            assert any(gap(weights, each) == 0 for each in saved)
            assert curve(run, "cost/D")[: len(costs)] == costs
    assert finished
