import itertools
import json
import re
import shutil
import signal
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tests.harness import (
    TRAIN,
    arguments,
    contents,
    gap,
    last,
    state,
    summary,
    wait_until,
    write_images,
)
from wgan.cli.table import number_text

SCORED = ("log.evaluate_every=4", "log.evaluate_samples=20", "hydra.sweep.dir=sweep")


def table(result):
    return result.output.partition("\n\n")[0].splitlines()


@pytest.mark.parametrize("mode", ["single", "dp", "ddp"])
def test_a_sweep_goes_on_after_a_diverged_trial_and_is_ranked(wgan, mode):
    rates = "train.lr=1e3,4e-3" if mode == "ddp" else "train.lr=1e3,1e-6,4e-3"
    result = wgan("train", *arguments("-m", rates, f"parallel={mode}", *SCORED))
    assert result.status == 0, result.output
    diverged, *finished = sorted(Path("sweep").glob("?"))
    assert summary(diverged)["status"] == "diverged" and summary(finished[0])["parallel"] == mode

    header, *rows = (line.split() for line in table(wgan("rank", "sweep")))
    assert header[:3] == ["rank", "train.lr", "frechet_distance_train"]
    finished.sort(key=lambda run: summary(run)["quality"]["frechet_distance_train"])
    assert [row[-2] for row in rows] == [*map(str, finished), str(diverged)]
    assert rows[-1][1] == "1000" and rows[-1][-1] == "diverged"


@pytest.mark.slow
def test_hparams_has_a_row_for_each_trial_though_two_had_one_path(wgan, tensorboard):
    rates = {"first/0": 1e-3, "second/0": 4e-3}
    Path("logs").mkdir()
    for run, rate in rates.items():
        assert wgan("train", *arguments("-m", f"train.lr={rate}", *SCORED)).status == 0
        Path("sweep").rename(Path("logs", run).parent)
    board, tag = tensorboard("logs"), "quality/frechet_distance"
    wait_until(lambda: all(board.steps(run, tag) for run in rates))
    trials = board.trials()
    assert {run: trial["train.lr"] for run, trial in trials.items()} == rates
    for run, trial in trials.items():
        assert trial[tag] == pytest.approx(summary(f"logs/{run}")["quality"]["frechet_distance"])


@pytest.mark.slow
def test_hparams_opens_on_what_varied_and_on_the_score(wgan, tensorboard):
    assert wgan("train", *arguments("-m", "train.average=0.5,0.9", *SCORED)).status == 0
    board = tensorboard("sweep")
    wait_until(lambda: len(board.trials()) == 2)
    settings, figures = board.columns()
    assert (settings[0], figures[0]) == ("train.average", "quality/frechet_distance_train")
    assert "checkpoint.every" in settings[5:]
    assert sorted(name.split()[0] for name in board.trials()) == [
        "train.average=0.5",
        "train.average=0.9",
    ]


def test_optuna_minimises_the_distance(start):
    start(*TRAIN, *arguments("sweep=optuna", "hydra.sweeper.n_trials=3", *SCORED)).succeed()
    distances = [
        summary(run)["quality"]["frechet_distance_train"] for run in Path("sweep").glob("?")
    ]
    found = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())
    assert len(set(distances)) == 3 and found["best_value"] == min(distances)


@pytest.mark.slow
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
        result = wgan("train", *grid)
        assert result.status == 0
    assert summary("sweep/1")["iteration"] == 3
    refused("another trial: .*train.lr", "train", *arguments("-m", "train.lr=5e-3", *common))
    refused("seed is 0 .* Or remove .*sweep/0 ", "train", *arguments("-m", "seed=4", *common))


@pytest.fixture
def grid(wgan):
    """Starts or goes on with a grid."""
    return lambda *words: wgan(
        "train", *arguments("-m", *words, "resume=auto", "hydra.sweep.dir=sweep")
    )


@pytest.mark.parametrize("iterations", [2, 3], ids=["finished", "unfinished"])
def test_new_trials_get_the_recipe_that_the_grid_began_with(grid, iterations):
    """As after an upgrade that has changed the defaults."""
    data = ("data=folder", f"data.root={write_images('images')}")
    assert (
        grid("seed=0", *data, "train.iterations=2", "experiment=digits", "train.settle=0").status
        == 0
    )
    result = grid("seed=0,1", *data, f"train.iterations={iterations}")
    assert result.status == 0 and "not today's defaults" in result.output, result.output
    first, second = (last(f"sweep/{trial}")["config"] for trial in (0, 1))
    assert (first["model"], first["train"]) == (second["model"], second["train"])
    assert second["seed"] == 1 and second["train"]["settle"] == 0


def test_mending_one_trial_by_hand_changes_no_other(grid, wgan):
    assert grid("seed=0").status == 0
    assert wgan("train", "resume=sweep/0", "train.iterations=5", "train.lr=1e-4").status == 0
    assert grid("seed=0,1", "train.iterations=5").status == 0
    assert [last(f"sweep/{n}")["config"]["train"]["lr"] for n in (0, 1)] == [1e-4, 4e-3]


def test_a_swept_groups_file_keeps_its_values_too(grid, conf):
    assert grid("model=deep,fast", "seed=0").status == 0
    shutil.rmtree("sweep/1")
    conf.edit("model/fast.yaml", "penalty_weight: 3.0", "penalty_weight: 7.0")
    conf.edit("config.yaml", "lr: 4.0e-3", "lr: 1.0e-3")
    assert grid("model=deep,fast,wide", "seed=0").status == 0
    configs = [last(f"sweep/{n}")["config"] for n in range(3)]
    assert [config["loss"]["penalty_weight"] for config in configs] == [1, 3, 2]
    assert [config["train"]["lr"] for config in configs] == [4e-3] * 3


def test_a_sweep_from_before_base_configs_keeps_its_values(grid):
    assert grid("seed=0", "train.lr=1e-3", "loss=lp").status == 0
    Path("sweep/base_config.yaml").unlink()
    older = Path("sweep/multirun.yaml")
    older.write_text(older.read_text().replace("wgan.losses.LipschitzPenalty", "null"))
    assert grid("seed=0,1").status == 0
    first, second = (last(f"sweep/{n}")["config"] for n in (0, 1))
    assert (first["train"], first["loss"]) == (second["train"], second["loss"])


def test_no_trial_trains_on_an_edited_config(grid):
    assert grid("seed=0").status == 0
    saved = Path("sweep/0/.hydra/config.yaml").read_text()
    Path("config.yaml").write_text(saved.replace("settle: 0.5", "settle: 0.25"))
    result = grid("--config-path", Path.cwd(), "seed=0,1")
    assert result.status == 1 and "train.settle is 0.5 in" in result.output, result.output
    assert not Path("sweep/1").exists()


def test_no_trial_trains_on_other_images(grid):
    write_images("first"), write_images("second", seed=1)
    assert grid("seed=0", "data=folder", "data.root=first").status == 0
    result = grid("seed=0,1", "data=folder", "data.root=second")
    assert result.status == 1 and "would get other images" in result.output, result.output
    assert not Path("sweep/1").exists()


def test_a_sweep_may_vary_its_images(grid):
    write_images("2024_01"), write_images("2024_02", seed=1)
    assert grid("data=folder", "data.root=2024_01,2024_02").status == 0
    assert "2024_02" in summary("sweep/1")["data"]


@pytest.mark.parametrize(
    ("words", "refused_key"),
    [
        ("loss=gp,clip loss.penalty_weight=3", None),
        ("loss=clip loss.penalty_weight=1,3", "loss.penalty_weight"),
    ],
)
def test_a_key_is_refused_only_if_no_trial_uses_it(grid, words, refused_key):
    result = grid(*words.split())
    assert result.status == bool(refused_key) and Path("sweep").exists() != bool(refused_key)
    assert (f"{refused_key} has no effect in any trial" in result.output) == bool(refused_key)


def test_a_sweep_whose_trials_are_all_refused_leaves_nothing(grid):
    assert grid("seed=0,1", "data.root=nowhere").status == 1 and not list(Path().iterdir())


def test_a_users_loss_is_swept_and_named(grid, wgan):
    assert grid("loss._target_=examples.hinge.Hinge,null").status == 0
    assert " examples.hinge.Hinge(" in Path("sweep/0/train.log").read_text()
    rows = json.loads(wgan("rank", "sweep", "--json").output.partition("\n\n")[0])
    assert [row["settings"]["loss.name"] for row in rows] == ["examples.hinge.Hinge", "gp"]


@pytest.mark.parametrize("config", ["shipped", "a run's"])
def test_a_sweep_leaves_an_earlier_one_as_it_is(wgan, start, config):
    assert wgan("train", *arguments("-m", "seed=0", "hydra.sweep.dir=sweep")).status == 0
    Path("sweep/0").rename("sweep/1")
    before = contents("sweep")
    flags = ["-m"] if config == "shipped" else ["-cp", "sweep/1/.hydra", "-m"]
    result = start(*TRAIN, *flags, "seed=5,6", "hydra.sweep.dir=sweep").result()
    assert result.status == 1 and len(result.output.splitlines()) == 1, result.output
    assert "another hydra.sweep.dir" in result.output and contents("sweep") == before


def test_sweeps_that_name_their_trials_share_a_folder(wgan, refused):
    common = ("hydra.sweep.dir=sweep", "hydra.sweep.subdir=${seed}")
    for seed in 0, 1:
        assert wgan("train", *arguments("-m", f"seed={seed}", *common)).status == 0
    refused("holds a run.*another hydra.sweep.dir", "train", *arguments("-m", "seed=1", *common))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("sweep=optuna train.lr=interval(5e-3,1e-3)", "low=0.005, high=0.001"),
        ("sweep=optuna train.lr=tag(log,interval(0,1e-3))", "a sweep's ranges"),
        ("sweep=optuna hydra.sweeper.n_trials=0", "n_trials must be at least 1"),
        ("sweep=optuna hydra.sweeper.n_jobs=0", "n_jobs must be at least 1"),
        ("sweep=optuna hydra.sweeper.ntrials=2", "--cfg hydra"),
        ("sweep=side_by_side hydra.launcher.n_jobs=0", "the hydra.* keys"),
        ("sweep=side_by_side parallel=ddp", "which sweep=side_by_side sets"),
        ("-m train.lr=interval(1e-3,5e-3)", "add sweep=optuna"),
    ],
)
def test_a_bad_sweep_is_a_short_error(start, overrides, message):
    result = start(*TRAIN, *arguments(*overrides.split())).result()
    assert result.status == 1 and message in result.output, result.output
    assert "Traceback" not in result.output


@pytest.mark.parametrize(
    ("words", "ignored"),
    [
        ("-m hydra.run.dir=a", "hydra.run.dir"),
        ("hydra.sweep.dir=a", "hydra.sweep.dir"),
        ("sweep=optuna sweep=side_by_side hydra.launcher.n_jobs=1", "sweep=optuna"),
        ("-m hydra.run.dir=a hydra.sweep.dir=b", None),
        ("hydra.run.dir=a", None),
        ("-m hydra.run.dir=a/${now:%H}", "hydra.run.dir"),
        ("-m hydra.run.dir=a hydra.sweep.dir=${hydra.run.dir}/${now:%H}", None),
    ],
)
def test_an_override_without_effect_is_named(wgan, words, ignored):
    result = wgan("train", *arguments(*words.split()))
    assert result.status == 0, result.output
    assert re.findall(r"WARNING: (\S+) has no effect", result.output) == [ignored] * bool(ignored)


def test_the_sweep_flag_may_stand_between_overrides(wgan):
    assert wgan("train", *arguments("seed=0,1", "-m", "hydra.sweep.dir=sweep")).status == 0
    assert [last(f"sweep/{seed}")["config"]["seed"] for seed in (0, 1)] == [0, 1]


def test_rank_takes_several_folders(wgan, train, refused):
    train(folder="a/0"), train("seed=1", folder="b/0")
    _, row = table(wgan("rank", "--all", "a", "b", Path("a/0").resolve()))
    assert row.split() == ["1", "2", "0,1", "a/0,b/0", "finished"]
    result = wgan("rank", "a", "c")
    assert result.status == 0 and "a/0" in result.output and "no runs in c." in result.output
    refused("no runs in c, d", "rank", "c", "d")


def test_a_grid_that_is_stopped_before_a_trial_trains_says_how_to_go_on(wgan, monkeypatch):
    monkeypatch.setattr("wgan.start.start", lambda _: signal.raise_signal(signal.SIGINT))
    result = wgan("train", *arguments("-m", "seed=0,1"))
    (folder,) = Path("outputs").resolve().iterdir()
    assert result.status == 130 and f"resume=auto hydra.sweep.dir={folder}\n" in result.output


def test_a_search_in_which_every_trial_diverges_fails(start, train, refused):
    search = ("sweep=optuna", "hydra.sweeper.n_trials=2", "train.lr=interval(1e4,2e4)")
    train(folder="sweep/another")
    result = start(*TRAIN, *arguments(*search, *SCORED)).result()
    assert result.status == 3 and "every trial diverged" in result.output, result.output
    refused("has saved no checkpoint; sweep/0/train.log", "evaluate", "sweep/0")
    refused("Give one of the runs in sweep", "evaluate", "sweep")


def test_rank_shows_a_difference_that_no_override_names(wgan):
    assert wgan("train", *arguments("-m", "seed=0,1", "hydra.sweep.dir=sweep")).status == 0
    saved = Path("sweep/0/.hydra/config.yaml")
    saved.write_text(saved.read_text().replace("settle: 0.5", "settle: 0.0"))
    rows = [line.split() for line in wgan("rank", "sweep").output.splitlines()]
    assert rows[0] == ["rank", "train.settle", "seeds", "best", "run"]
    assert [row[1] for row in rows[1:3]] == ["0", "0.5"]


def test_rank_tells_close_values_apart_and_gives_them_unrounded(wgan):
    values = ["0.99999", "0.999999"]
    grid = arguments("-m", f"train.average={','.join(values)}", "hydra.sweep.dir=sweep")
    assert wgan("train", *grid).status == 0
    rows = [line.split() for line in wgan("rank", "sweep").output.splitlines()]
    assert [row[1] for row in rows[:3]] == ["train.average", *values]


def test_rank_names_finished_runs_without_final_figures(wgan, train):
    assert wgan("train", *arguments("-m", "seed=0,1", *SCORED)).status == 0
    assert "A resume" not in wgan("rank", "sweep").output
    train(folder="sweep/2")
    assert wgan("train", "resume=sweep/1", "train.iterations=6", "log.evaluate_every=0").status == 0
    lines = wgan("rank", "sweep").output.splitlines()
    assert [line.partition(". ")[0] for line in lines if "A resume" in line] == [
        "sweep/1 was last scored at iteration 4 of 6",
        "sweep/2 has no metrics",
    ]


def test_large_figures_have_no_exponent():
    texts = map(number_text, (0.09214, 4.2249, 7540.2, 9999.7, 10131.4))
    assert list(texts) == ["0.09214", "4.225", "7540", "10000", "10131"]


def test_two_sweeps_in_one_second_get_two_folders(wgan, monkeypatch):
    ticks = itertools.count()
    clock = SimpleNamespace(now=lambda: datetime(2027, 1, 1, microsecond=next(ticks)))
    monkeypatch.setattr("hydra.core.utils.datetime", clock)
    for seed in 0, 1:
        assert wgan("train", *arguments("-m", f"seed={seed}")).status == 0
    assert [last(sweep / "0")["config"]["seed"] for sweep in sorted(Path("outputs").iterdir())] == [
        0,
        1,
    ]
