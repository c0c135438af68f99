import csv
import io
import json
import random
import re
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
import torch
import yaml
from markdown import markdown

import wgan as package
from tests.harness import FRESH_PYTHON, arguments, config_of, summary
from wgan.cli.main import main
from wgan.config import to_dict
from wgan.sweep.ranking import best_run


def write_run(folder, *overrides, distance=1.0, error=0.1, **about):
    Path(folder, ".hydra").mkdir(parents=True)
    Path(folder, ".hydra/config.yaml").write_text(yaml.safe_dump(to_dict(config_of(*overrides))))
    Path(folder, ".hydra/overrides.yaml").write_text(yaml.safe_dump(list(overrides)))
    quality = {"frechet_distance_train": distance, "frechet_distance_train_error": error}
    quality["frechet_distance"] = 100 - distance  # which no choice may go by
    told = {"status": "finished", "iteration": 4, "quality_iteration": 4, "quality": quality}
    Path(folder, "summary.json").write_text(json.dumps(told | {"sliced": False} | about))


def cells(output):
    return [re.split("  +", line) for line in output.partition("\n\n")[0].splitlines()]


@pytest.fixture
def rank(capfd):
    """Its standard output alone."""

    def call(*words):
        with pytest.raises(SystemExit, match="0"):
            main(["rank", *words])
        return capfd.readouterr().out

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
    output = rank("sweep")
    assert cells(output)[:2] == [
        ["rank", "train.lr", "frechet_distance_train", "seeds", "ties", "best run"],
        ["1", "0.002", "6.00 ± 0.58", "3", "2", "sweep/0.002_0"],
    ]
    (legend,) = output.partition("\n\n")[2].splitlines()
    assert "±" in legend and "standard error" in legend and " tie " in legend


def test_single_runs_tie_by_their_standard_errors_and_a_collapsed_one_is_last(rank):
    for rate, distance in enumerate([5.0, 5.2, 6.0], 1):
        write_run(f"sweep/{rate}", f"train.lr={rate}", distance=distance)
    write_run("sweep/0", "train.lr=9", distance=1.0, collapsed=True)
    rows = json.loads(rank("sweep", "--json"))
    assert [row["ties_with"] for row in rows] == [[2], [1], [], []]
    assert rows[-1]["status"] == "finished, collapsed" and "With one seed" in rank("sweep")
    assert [row[-1] for row in cells(rank("sweep"))[::4]] == ["status", "collapsed"]


@pytest.mark.parametrize(
    ("options", "column", "follower"),
    [
        (("loss=gp", "loss=clip"), "loss.name", "train.optimizer"),
        (("seed=0", "loss.name=clip"), "loss.name", "train.lr"),
        (("loss=r1", "loss._target_=examples.hinge.Hinge"), "loss.name", "loss._target_"),
        (("model=sharp", "model=deep"), "model", "model.generator._target_"),
        (("data=mnist", "data=cifar10"), "data.name", "data.size"),
        (("seed=0", "experiment=large_batch"), "experiment", "train.weight_decay"),
    ],
)
def test_a_key_that_follows_from_a_group_has_a_column_only_with_all(
    rank, options, column, follower
):
    for trial, option in enumerate(options):
        write_run(f"sweep/{trial}", option)
    assert cells(rank("sweep"))[0][1:3] == [column, "frechet_distance_train"]
    assert {column, follower, "frechet_distance"} < set(cells(rank("sweep", "--all"))[0])
    assert follower in json.loads(rank("sweep", "--json"))[0]["settings"]


def test_settings_are_written_as_they_are_typed(rank):
    write_run("sweep/0"), write_run("sweep/1", "model=wide", "train.augment=[flip,shift]")
    assert [row[1:3] for row in cells(rank("sweep"))[1:]] == [
        ["default", "[]"],
        ["wide", "[flip,shift]"],
    ]


def test_a_key_that_no_group_explains_keeps_its_column(rank):
    write_run("sweep/0", "loss=gp"), write_run("sweep/1", "loss=clip")
    write_run("sweep/2", "loss=gp", "train.decay=0.1")
    Path("sweep/2/.hydra/overrides.yaml").write_text("[loss=gp]")  # as if a default had changed
    assert cells(rank("sweep"))[0][1:4] == ["loss.name", "train.decay", "frechet_distance_train"]


def test_devices_are_a_setting_only_where_a_sweep_varied_them(wgan, train, rank):
    def settings(folder):
        return [(row["settings"], row["seeds"]) for row in json.loads(rank(folder, "--json"))]

    train(folder="plain/0")
    train("seed=1", "parallel=dp", "parallel.micro_batch=4", "device=cpu", folder="plain/1")
    train("seed=2", "parallel.exact=true", "parallel.timeout=50", "log.every=3", folder="plain/2")
    assert settings("plain") == [({}, [0, 1, 2])]

    grid = arguments("-m", "parallel=single,dp", "hydra.sweep.dir=modes")
    assert wgan("train", *grid).status == 0
    assert settings("modes") == [({"parallel.name": mode}, [0]) for mode in ("single", "dp")]


def test_the_size_of_slices_is_a_setting(train, rank):
    for seed, size in enumerate([4, 4, 8]):
        words = "model.critic._target_=examples.stylegan.Critic", f"parallel.micro_batch={size}"
        train(*words, "train.batch_size=8", f"seed={seed}", folder=f"sweep/{seed}")
    assert [row[1:3] for row in cells(rank("sweep"))] == [
        ["parallel.micro_batch", "seeds"],
        ["4", "2"],
        ["8", "1"],
    ]


def test_a_search_in_a_default_folder_fits_100_columns(rank):
    sweep, draw = "outputs/sweep_2027-01-02_14-25-37_123456", random.Random(0).random
    for trial in range(20):
        words = f"train.lr={draw() / 100}", f"loss.penalty_weight={draw()}"
        about = {"distance": 1000 + trial, "error": 1.5, "collapsed": not trial}
        write_run(f"{sweep}/{trial}", *words, f"model.latent_size={8 + trial}", **about)
    output = rank(sweep)
    assert max(map(len, output.splitlines())) <= 100
    assert f"The runs are in {sweep}\n" in output and "is frechet_distance_train." in output
    header, first, *_ = cells(output)
    assert header[1:5] == ["lr", "penalty_weight", "latent_size", "distance"]
    assert first[1:5] == ["0.004206", "0.259", "9", "1001.0 ± 1.5"] and first[-2] == "1"


def test_an_abbreviation_never_makes_two_settings_look_the_same(rank):
    for trial, value in enumerate(["0.00100001", "0.00100002"]):
        widths = (f"model.{role}.filters={16 * (trial + 1)}" for role in ("critic", "generator"))
        write_run(f"sweep/{trial}{'x' * 60}", f"train.lr={value}", *widths, distance=trial)
    assert [row[1:4] for row in cells(rank("sweep"))] == [
        ["lr", "critic.filters", "generator.filters"],
        ["0.00100001", "16", "16"],
        ["0.00100002", "32", "32"],
    ]


@pytest.mark.parametrize("flags", [(), ("--all",)])
def test_markdown_renders_as_the_text_table(rank, flags):
    for trial, name in enumerate(["_a_ *b* `c` [d](e)", "<b>&amp; x|y \\| z", "a\nb"]):
        write_run(f"sweep/{name}", f"train.lr={trial + 1}")
    page = ET.fromstring(
        f"<p>{markdown(rank('sweep', '--markdown', *flags), extensions=['tables'])}</p>"
    )
    assert [[cell.text for cell in row] for row in page.iter("tr")] == cells(rank("sweep", *flags))


def test_text_in_latex_stays_text(rank):
    write_run(r"sweep/\input{a}_50%&$#~^--" + "\n")
    begin, _, header, _, row, _, end, legend = rank("sweep", "--latex").splitlines()
    assert (begin, end, legend[:2]) == (r"\begin{tabular}{lllll}", r"\end{tabular}", "% ")
    assert r" frechet\_distance\_train " in header and r" 1.00 $\pm$ 0.10 " in row
    assert row.endswith(
        r"sweep/\textbackslash{}input\{a\}\_50\%\&\$\#\textasciitilde{}\textasciicircum{}-{}-"
        r"\textbackslash{}n \\"
    )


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
