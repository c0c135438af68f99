import json
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from tests.harness import (
    config_of,
    curve,
    gap,
    state,
    subset,
    summary,
    write_feature_model,
    write_images,
)
from wgan.quality import Judge, figures
from wgan.quality.classifier import load_classifier
from wgan.run.best import Best

COUNT = 1000
UNSEEN = torch.from_numpy(subset().images[-2 * COUNT :])


@cache
def judge():
    """It knows only the first 3,000 digits, so that `UNSEEN` are a perfect generator's."""
    data = replace(subset(), images=subset().images[:3000])
    return Judge(data, config_of(f"log.evaluate_samples={COUNT}").log, False, torch.device("cpu"))


@cache
def perfect():
    return judge().figures(UNSEEN[:COUNT])


def test_the_classifier_is_accurate():
    _, logits = load_classifier()(torch.from_numpy(subset().held_out) / 255)
    assert (logits.argmax(1).numpy() == subset().held_out_labels).mean() >= 0.99


def test_known_frechet_distances():
    a = torch.randn(500, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    a -= a.mean(0)
    assert figures.frechet_distance(a, a) == pytest.approx(0, abs=1e-9)
    assert figures.frechet_distance(a, a + 3) == pytest.approx(4 * 9)
    assert figures.frechet_distance(a, 3 * a) == pytest.approx(4 * float(a.var(0).sum()))


def test_new_digits_score_as_real_ones():
    real = judge().real_figures
    assert perfect()["frechet_distance"] < 2 * real["frechet_distance"]
    assert perfect()["copy_share"] < 0.01 and real["copy_share"] < 0.01
    assert min(perfect()["precision"], perfect()["recall"], real["confident_share"]) > 0.8


def test_noise_lowers_precision_and_pure_noise_is_no_digit():
    noise = torch.randn(COUNT, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    found = judge().figures((UNSEEN[:COUNT] + 80 * noise).clamp(0, 255).byte())
    assert found["precision"] < perfect()["precision"] - 0.1
    assert judge().figures((128 + 80 * noise).clamp(0, 255).byte())["confident_share"] < 0.01


def test_blur_raises_the_distance():
    found = judge().figures(F.avg_pool2d(UNSEEN[:COUNT].float(), 5, 1, 2).byte())
    assert found["frechet_distance"] > 3 * perfect()["frechet_distance"]


def test_a_dropped_digit_lowers_recall_and_the_rarest_share():
    found = judge().figures(UNSEEN[subset().labels[-2 * COUNT :] != 3][:COUNT])
    assert found["rarest_share"] < 0.005 < 0.07 < perfect()["rarest_share"]
    assert found["recall"] < perfect()["recall"] - 0.05
    assert found["precision"] > perfect()["precision"] - 0.05


def test_a_memorised_set_is_seen_only_by_the_copy_check():
    noise = torch.randint(-12, 13, (COUNT, 1, 28, 28), generator=torch.Generator().manual_seed(0))
    found = judge().figures(
        (torch.from_numpy(subset().images[:COUNT]) + noise).clamp(0, 255).byte()
    )
    assert found["copy_share"] > 0.95 and found["precision"] > 0.8


def test_evaluating_changes_nothing_and_repeats(train, wgan):
    common = ("model.conditional=true", "log.evaluate_samples=50", "model.generator.norm=batch")
    quiet = train(*common, "log.sample_every=0", folder="a")
    run = train(*common, "log.evaluate_every=2", "log.sample_every=1", folder="b")
    assert gap(state(quiet), state(run)) == 0

    again = json.loads(wgan("evaluate", run, "--json").output)
    assert {"label_agreement", "copy_share_real"} < again.keys()
    assert {name: again[name] for name in summary(run)["quality"]} == summary(run)["quality"]
    best = torch.load(run / "checkpoints" / "best.pt", weights_only=True)["iteration"]
    assert best == min(curve(run, "quality/frechet_distance"), key=lambda point: point[1])[0]
    assert "frechet_distance" in wgan("evaluate", run).output


@pytest.mark.parametrize(("before", "after"), [(10, 500), (500, 10)])
def test_the_best_checkpoint_is_chosen_at_one_sample_count(train, wgan, before, after):
    """One small step moves the distance by less than another count does."""
    every = "log.evaluate_every=9"
    run = train("train.iterations=2", every, f"log.evaluate_samples={before}")
    best = run / "checkpoints" / "best.pt"
    old = json.loads(wgan("evaluate", best, "--count", after, "--json").output)
    step = ("resume=auto", "train.iterations=3", "train.lr=1e-5")
    train(*step, every, f"log.evaluate_samples={after}")
    improved = summary(run)["quality"]["frechet_distance"] < old["frechet_distance"]
    assert torch.load(best, weights_only=True)["iteration"] == (3 if improved else 2)


def test_a_start_from_0_sets_an_earlier_trys_best_checkpoint_aside(train):
    scored = ("resume=auto", "log.evaluate_every=9", "log.evaluate_samples=50", "checkpoint.keep=0")
    folder, earlier = Path("run/checkpoints"), []
    for change in "seed=0", "seed=1", "model.latent_size=8":
        run = train(*scored, change, "train.iterations=2")
        assert (folder / "best.pt").read_bytes() == (folder / "last.pt").read_bytes()
        assert [path.read_bytes() for path in sorted(folder.glob("earlier*"))] == earlier
        train(*scored, "train.iterations=3")
        earlier.append((folder / "best.pt").read_bytes())
        (folder / "last.pt").unlink()
    assert (run / "train.log").read_text().count("best.pt is from an earlier try") == 2


def test_a_damaged_best_checkpoint_is_set_aside_with_a_warning(train):
    scored = ("log.evaluate_every=9", "log.evaluate_samples=50")
    run = train("train.iterations=2", *scored)
    best = run / "checkpoints" / "best.pt"
    best.write_bytes(damaged := best.read_bytes()[:1000])
    train("resume=auto", "train.iterations=3", *scored)
    assert "best.pt cannot be read" in (run / "train.log").read_text()
    assert torch.load(best, weights_only=True)["iteration"] == 3
    assert best.with_name("earlier_best_1.pt").read_bytes() == damaged


def test_a_best_checkpoint_that_was_taken_away_is_replaced_by_the_next(tmp_path):
    path, unscored = tmp_path / "best.pt", pytest.fail
    best = Best(path, print)
    for distance, expected in (2.0, b"2.0"), (3.0, b"2.0"), (1.0, b"1.0"):
        best.offer(distance, str(distance).encode, unscored)
        assert path.read_bytes() == expected
    path.unlink()
    best.offer(4.0, lambda: b"next", unscored)
    assert path.read_bytes() == b"next"


OTHER_DATA = (
    "data=folder",
    "data.root=images",
    "data.size=28",
    "data.channels=1",
    "log.evaluate_every=1",
)


def test_other_data_without_the_extra_says_so_once(train, refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    write_images("images")
    run = train(*OTHER_DATA)
    assert (run / "train.log").read_text().count("Quality is not measured") == 1
    assert summary(run)["quality"] == {}
    refused("pretrained", "evaluate", run)


def test_other_data_is_scored_at_the_end_by_the_feature_model(train):
    transformers = pytest.importorskip("transformers")
    write_feature_model("features")
    write_images("images")
    run = train(*OTHER_DATA, "log.feature_model=features")
    assert [step for step, _ in curve(run, "quality/frechet_distance")] == [4]
    quality = summary(run)["quality"]
    assert "confident_share" not in quality and quality["copy_share_real"] == 0

    other = transformers.ViTConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    transformers.ViTModel(other).save_pretrained("other")
    assert summary(train(*OTHER_DATA, "log.feature_model=other", folder="b"))["quality"] == {}
