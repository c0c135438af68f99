from pathlib import Path

import pytest
import yaml

from tests.harness import TRAIN, arguments, gap, state, summary

SCORED = ("log.evaluate_every=4", "log.evaluate_samples=20", "hydra.sweep.dir=sweep")


@pytest.mark.parametrize("mode", ["single", "dp", "ddp"])
def test_a_sweep_goes_on_after_a_diverged_trial_and_is_ranked(wgan, mode):
    rates = "train.lr=1e3,4e-3" if mode == "ddp" else "train.lr=1e3,1e-6,4e-3"
    result = wgan("train", *arguments("-m", rates, f"parallel={mode}", *SCORED))
    assert result.status == 0, result.output
    diverged, *finished = sorted(Path("sweep").glob("?"))
    assert summary(diverged)["status"] == "diverged" and summary(finished[0])["parallel"] == mode

    header, *rows = (line.split() for line in wgan("rank", "sweep").output.splitlines())
    assert header[:3] == ["run", "train.lr", "frechet_distance"]
    finished.sort(key=lambda run: summary(run)["quality"]["frechet_distance"])
    assert [row[0] for row in rows] == [*map(str, finished), str(diverged)]
    assert rows[-1][1] == "1000" and rows[-1][-1] == "diverged"


def test_optuna_minimises_the_distance(start):
    start(*TRAIN, *arguments("sweep=optuna", "hydra.sweeper.n_trials=3", *SCORED)).succeed()
    distances = [summary(run)["quality"]["frechet_distance"] for run in Path("sweep").glob("?")]
    found = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())
    assert len(set(distances)) == 3 and found["best_value"] == min(distances)


def test_trials_side_by_side_are_the_trials_alone(start, train):
    start(*TRAIN, *arguments("sweep=side_by_side", "seed=0,1", "hydra.sweep.dir=sweep")).succeed()
    assert gap(state(train("seed=1")), state("sweep/1")) == 0


def test_a_search_without_a_figure_stops_at_the_first_trial(start):
    result = start(*TRAIN, *arguments("sweep=optuna", "hydra.sweep.dir=sweep")).result()
    assert result.status == 1 and "nothing to minimise" in result.output, result.output
    assert len(list(Path("sweep").glob("*/train.log"))) == 1


def test_a_grid_resumes_only_as_it_was(wgan, refused):
    common = ("resume=auto", "hydra.sweep.dir=sweep")
    for iterations in 2, 3:
        grid = arguments("-m", "train.lr=1e-3,2e-3", f"train.iterations={iterations}", *common)
        assert wgan("train", *grid).status == 0
    assert summary("sweep/1")["iteration"] == 3
    refused("another trial: .*train.lr", "train", *arguments("-m", "train.lr=5e-3", *common))
