import csv
import io
import json
from pathlib import Path

import pytest
import torch
import yaml

import wgan as package
from tests.harness import FRESH_PYTHON, arguments, config_of, summary
from wgan.cli.main import main
from wgan.config import to_dict
from wgan.sweep.ranking import best_run


def write_run(folder, *overrides, distance=1.0, error=0.1, **about):
    Path(folder, ".hydra").mkdir(parents=True)
    Path(folder, ".hydra/config.yaml").write_text(yaml.safe_dump(to_dict(config_of(*overrides))))
    quality = {"frechet_distance_train": distance, "frechet_distance_train_error": error}
    quality["frechet_distance"] = 100 - distance  # which no choice may go by
    told = {"status": "finished", "iteration": 4, "quality_iteration": 4, "quality": quality}
    Path(folder, "summary.json").write_text(json.dumps(told | about))


@pytest.fixture
def rank(capsys):
    """Its standard output alone."""

    def call(*words):
        with pytest.raises(SystemExit, match="0"):
            main(["rank", *words])
        return capsys.readouterr().out

    return call


def test_ranking_does_not_wait_for_torch(start):
    write_run("sweep/0")
    output = start(*FRESH_PYTHON, "-X", "importtime", "-m", "wgan", "rank", "sweep").succeed()
    assert "sweep/0" in output and "wgan.sweep.ranking" in output and " torch\n" not in output


def test_seeds_share_a_row_and_close_rows_tie(rank):
    for rate, distances in {1e-3: (9, 10, 11), 2e-3: (5, 6, 7), 3e-3: (6, 7, 8)}.items():
        for seed, distance in enumerate(distances):
            write_run(f"sweep/{rate}_{seed}", f"train.lr={rate}", f"seed={seed}", distance=distance)
    rows = json.loads(rank("sweep", "--json"))
    assert [row["settings"] for row in rows] == [{"train.lr": rate} for rate in (2e-3, 3e-3, 1e-3)]
    assert rows[0]["runs"] == [f"sweep/0.002_{seed}" for seed in range(3)]
    figure = rows[0]["figures"]["frechet_distance_train"]
    assert figure == {"mean": 6, "deviation": 1, "error": pytest.approx(3**-0.5)}
    assert [row["ties_with"] for row in rows] == [[2], [1], []]
    assert rank("sweep").splitlines()[1].split()[1:3] == ["0.002", "6±1"]


def test_single_runs_tie_by_their_standard_errors_and_a_collapsed_one_is_last(rank):
    for rate, distance in enumerate([5.0, 5.2, 6.0], 1):
        write_run(f"sweep/{rate}", f"train.lr={rate}", distance=distance)
    write_run("sweep/0", "train.lr=9", distance=1.0, collapsed=True)
    rows = json.loads(rank("sweep", "--json"))
    assert [row["ties_with"] for row in rows] == [[2], [1], [], []]
    assert rows[-1]["status"] == "finished, collapsed"


def test_every_key_that_differs_is_shown(rank):
    write_run("sweep/0", "loss=gp"), write_run("sweep/1", "loss=clip")
    header = rank("sweep").splitlines()[0].split()
    assert {"loss.name", "train.optimizer", "train.lr", "train.critic_steps"} < set(header)


def test_text_in_the_csv_stays_text(rank):
    write_run("=1+1", "log.feature_model='@SUM(A1), \"b\"'", distance=-2.0), write_run("-b")
    first, second = csv.DictReader(io.StringIO(rank(".", "--csv")))
    assert (first["runs"], second["runs"]) == ("'=1+1", "'-b")
    assert first["log.feature_model"] == '\'@SUM(A1), "b"'
    assert first["frechet_distance_train_mean"] == "-2.0"


def test_a_sweeps_folder_means_its_best_run(wgan):
    words = (
        "train.lr=1e-6,4e-3",
        "log.evaluate_every=4",
        "log.evaluate_samples=20",
        "hydra.sweep.dir=sweep",
    )
    assert wgan("train", *arguments("-m", *words)).status == 0
    best = min(
        "01", key=lambda trial: summary(f"sweep/{trial}")["quality"]["frechet_distance_train"]
    )
    for command in ("sample", "--out", "a.png"), ("evaluate",), ("export", "--out", "a.pt2"):
        result = wgan(*command, "sweep")
        assert result.status == 0 and f"The best run in sweep is sweep/{best}" in result.output
    assert torch.equal(package.load("sweep").sample(2), package.load(f"sweep/{best}").sample(2))


def test_the_version(wgan):
    expected = f"wgan {package.__version__}, torch {torch.__version__.partition('+')[0]}"
    assert wgan("--version").output.startswith(expected)


def test_a_seed_that_was_run_twice_counts_once(rank):
    for name, seed, distance in ("a", 0, 4), ("b", 0, 4), ("c", 1, 6):
        write_run(f"sweep/{name}", f"seed={seed}", distance=distance)
    (row,) = json.loads(rank("sweep", "--json"))
    assert row["figures"]["frechet_distance_train"]["mean"] == 5
    assert row["figures"]["frechet_distance_train"]["error"] == pytest.approx(1)


def test_the_best_run_is_in_the_best_row_and_figures_must_compare():
    for rate, distances in {1e-3: (1, 20), 2e-3: (6, 5)}.items():
        for seed, distance in enumerate(distances):
            write_run(f"sweep/{rate}_{seed}", f"train.lr={rate}", f"seed={seed}", distance=distance)
    assert best_run(Path("sweep"))[0].path.name == "0.002_1"
    write_run("sweep/fewer", "log.evaluate_samples=50")
    with pytest.raises(package.UserError, match="do not compare"):
        best_run(Path("sweep"))
