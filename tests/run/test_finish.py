"""Resuming a run that has no iterations left."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

from tests.harness import (
    TORCHRUN,
    TRAIN,
    arguments,
    contents,
    curve,
    gap,
    last,
    meeting,
    state,
    summary,
    write_feature_model,
    write_images,
)
from wgan.metrics.pretrained import PretrainedFeatures
from wgan.run import checkpoint

SCORED = ("data=folder", "data.root=images", "log.evaluate_every=1", "log.feature_model=features")
DISTANCE = "quality/frechet_distance"


@pytest.fixture
def features():
    """Images, and a tiny feature model in the folder that this returns."""
    write_images("images")
    return write_feature_model("features")


@pytest.fixture
def unscored(train, features):
    """A finished run that found no feature model."""
    Path("empty").mkdir()
    run = train(*SCORED[:-1], "log.feature_model=empty")
    assert "recall" not in summary(run)["quality"]
    return run


@pytest.mark.slow
@pytest.mark.parametrize("end", ["error", "kill"])
def test_a_scoring_that_was_cut_off_is_made_up_once(wgan, train, features, monkeypatch, end):
    expected, run = summary(train(*SCORED, folder="whole"))["quality"], Path("run")
    with monkeypatch.context() as patch:
        patch.setattr(PretrainedFeatures, "forward", lambda *_: bytearray(2**60))
        assert wgan("train", *arguments(*SCORED, "hydra.run.dir=run")).status == 1
    assert summary(run)["status"] == "interrupted"
    if end == "kill":
        (run / "summary.json").unlink()
    weights = state(run)

    assert wgan("train", "resume=run", "threads=1", "device=cpu").status == 0
    told = summary(run)
    assert (told["status"], told["quality_iteration"]) == ("finished", 4) and "error" not in told
    assert told["quality"] == pytest.approx(expected, rel=1e-4)
    assert "QUALITY 4" in (run / "train.log").read_text()
    assert gap(weights, state(run)) == 0

    before = contents(run)
    assert wgan("train", "resume=run").status == 0 and contents(run) == before
    assert wgan("train", "resume=run", "train.iterations=5").status == 0
    assert [step for step, _ in curve(run, DISTANCE)] == [4, 5]


def test_late_figures_are_kept_with_the_settings_that_made_them(wgan, unscored):
    assert wgan("train", "resume=run", "log.feature_model=features", "train.lr=1").status == 0
    config = yaml.safe_load((unscored / ".hydra/config.yaml").read_text())
    assert (
        config["log"]["feature_model"] == str(Path("features").resolve())
        and config["train"]["lr"] != 1
    )
    overrides = (unscored / ".hydra/overrides.yaml").read_text()
    assert "log.feature_model=features" in overrides and "train.lr" not in overrides
    assert "frechet_distance" in wgan("rank", "run").output
    assert wgan("evaluate", "run").status == 0
    assert wgan("train", "resume=run", "train.iterations=5").status == 0
    assert summary(unscored)["quality_iteration"] == 5


@pytest.mark.parametrize("name", ["last.pt", "0000004.pt"])
def test_late_figures_reach_both_copies_of_the_checkpoint(wgan, unscored, name):
    folder = unscored / "checkpoints"
    assert wgan("train", f"resume={folder / name}", "log.feature_model=features").status == 0
    assert (folder / "last.pt").read_bytes() == (folder / "0000004.pt").read_bytes()
    assert "recall" in last(unscored)["summary"]["quality"]


def test_late_figures_keep_another_finished_checkpoint_of_that_iteration(wgan, train, unscored):
    other = train(*SCORED, "seed=1", folder="other") / "checkpoints" / "last.pt"
    stranger = shutil.copyfile(other, unscored / "checkpoints" / "0000004.pt")
    assert wgan("train", "resume=run", "log.feature_model=features").status == 0
    assert "recall" in summary(unscored)["quality"]
    assert stranger.with_name("finished_0000004.pt").read_bytes() == other.read_bytes()


@pytest.mark.parametrize("late", [False, True])
def test_a_lost_summary_gets_its_figures_back_without_a_second_scoring(wgan, train, features, late):
    run = train(*SCORED, f"log.evaluate_every={int(not late)}")
    assert wgan("train", "resume=run", "log.evaluate_every=1").status == 0
    expected = summary(run)
    (run / "summary.json").unlink()
    assert wgan("train", "resume=run").status == 0
    assert summary(run) == expected and [step for step, _ in curve(run, DISTANCE)] == [4]


def test_figures_that_only_the_summary_has_are_kept(wgan, train, features):
    run = train(*SCORED)
    older = last(run)
    del older["summary"]["quality_iteration"]
    older["summary"]["quality"] = {}
    (run / "checkpoints/last.pt").write_bytes(checkpoint.encode(older))
    (run / "summary.json").write_text(json.dumps(summary(run) | {"remark": "the user's"}))
    before = contents(run)
    assert wgan("train", "resume=run").status == 0 and contents(run) == before


def test_rank_advises_a_resume_and_knows_feature_models_apart(wgan, train, unscored, features):
    train(*SCORED[:2], folder="quiet")
    train(*SCORED, folder="scored")
    assert "quiet has no metrics. A resume scores" in wgan("rank", ".").output
    shutil.copytree(features, "another")
    assert wgan("train", "resume=run", "log.feature_model=another").status == 0
    assert "do not compare" in wgan("rank", ".").output


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("", "empty cannot be loaded"),
        ("log.feature_model=broken", "broken cannot be loaded"),
        ("log.feature_model=features data.root=gone", "gone"),
        ("log.feature_model=features data.root=others", "trained on other images"),
        ("log.feature_model=features log.evaluate_every=0", None),
    ],
)
def test_a_finished_run_that_cannot_be_scored_stays_as_it_is(wgan, unscored, overrides, cause):
    write_images("others", seed=1)
    os.truncate(shutil.copytree("features", Path("broken")) / "model.safetensors", 2000)
    before = contents(unscored)
    result = wgan("train", "resume=run", *overrides.split())
    assert result.status == 0 and contents(unscored) == before, result.output
    reason = result.output.partition("to extend it.\n")[2]
    assert cause in reason if cause else not reason


@pytest.mark.slow
def test_a_search_that_is_run_again_finds_its_trials_figures(start, features):
    search = ("sweep=optuna", "hydra.sweeper.n_trials=2", "hydra.sweep.dir=sweep", "resume=auto")
    results, found = Path("sweep/optimization_results.yaml"), []
    for _ in range(2):
        start(*TRAIN, *arguments(*search, *SCORED)).succeed()
        found.append(results.read_text())
        results.unlink()
    assert found[0] == found[1]


def test_one_torchrun_worker_scores(start, unscored, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    workers = (*meeting(), "--nproc-per-node", 2)
    again = ("parallel=ddp", "device=cpu", "resume=run", "log.feature_model=features")
    start(*TORCHRUN, *workers, TRAIN[1], *again).succeed()
    assert [step for step, _ in curve(unscored, DISTANCE)] == [4]


def test_an_earlier_checkpoint_leaves_a_finished_runs_summary(wgan, train):
    run = train("checkpoint.every=2")
    before = contents(run)
    earlier = f"resume={run}/checkpoints/0000002.pt"
    assert wgan("train", earlier, "train.iterations=2").status == 0 and contents(run) == before
    assert [summary(new)["iteration"] for new in Path("outputs").iterdir()] == [2]


def test_a_run_may_be_cut_to_its_checkpoint(wgan, train):
    run = train("checkpoint.every=2")
    shutil.copy(run / "checkpoints/0000002.pt", run / "checkpoints/last.pt")
    (run / "summary.json").write_text('{"status": "diverged", "iteration": 3}')
    assert wgan("train", "resume=run", "train.iterations=2").status == 0
    assert (summary(run)["status"], summary(run)["iteration"]) == ("finished", 2)


@pytest.mark.parametrize("content", ["{", "[]", '{"iteration": null}'])
def test_a_damaged_summary_is_replaced_with_a_warning(wgan, run, content):
    expected = summary(run)
    (run / "summary.json").write_text(content)
    assert "summary.json is damaged" in wgan("train", "resume=run").output
    assert summary(run) == expected


@pytest.mark.parametrize("content", ["[", "7", "[7]"])
def test_damaged_overrides_are_a_short_error(wgan, run, refused, content):
    overrides = run / ".hydra/overrides.yaml"
    overrides.write_text(content)
    for command in ("train", "resume=run", "train.iterations=5"), ("rank", "run"):
        refused("overrides.yaml is damaged", *command)
    overrides.unlink()
    assert wgan("train", "resume=run", "train.iterations=5").status == 0
