import json
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from tests.harness import (
    TRAIN,
    arguments,
    config_of,
    curve,
    gap,
    state,
    subset,
    summary,
    write_feature_model,
    write_images,
)
from wgan.metrics import formulas
from wgan.metrics.classifier import load_classifier
from wgan.metrics.evaluator import Evaluator
from wgan.metrics.pretrained import PretrainedFeatures, Unavailable
from wgan.metrics.sliced_wasserstein import SlicedWasserstein

COUNT = 1000
UNSEEN = torch.from_numpy(subset().images[-2 * COUNT :])


@cache
def evaluator():
    """It knows only the first 3,000 digits, so that `UNSEEN` are a perfect generator's."""
    data = replace(subset(), images=subset().images[:3000])
    return Evaluator(
        data, config_of(f"log.evaluate_samples={COUNT}").log, False, False, torch.device("cpu")
    )


@cache
def perfect():
    return evaluator().metrics(UNSEEN[:COUNT])


def test_the_classifier_is_accurate():
    _, logits = load_classifier()(torch.from_numpy(subset().held_out) / 255)
    assert (logits.argmax(1).numpy() == subset().held_out_labels).mean() >= 0.99


def test_known_frechet_distances():
    a = torch.randn(500, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    a -= a.mean(0)
    assert formulas.frechet_distance(a, a) == pytest.approx(0, abs=1e-9)
    assert formulas.frechet_distance(a, a + 3) == pytest.approx(4 * 9)
    assert formulas.frechet_distance(a, 3 * a) == pytest.approx(4 * float(a.var(0).sum()))


def test_new_digits_score_as_real_ones():
    real = evaluator().features.real
    assert perfect()["frechet_distance"] < 2 * real["frechet_distance"]
    assert perfect()["copy_share"] < 0.01 and evaluator()._real_in_pixels["copy_share"] < 0.01
    assert min(perfect()["precision"], perfect()["recall"], real["confident_share"]) > 0.8


def test_noise_lowers_precision_and_pure_noise_is_no_digit():
    noise = torch.randn(COUNT, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    found = evaluator().metrics((UNSEEN[:COUNT] + 80 * noise).clamp(0, 255).byte())
    assert found["precision"] < perfect()["precision"] - 0.1
    assert evaluator().metrics((128 + 80 * noise).clamp(0, 255).byte())["confident_share"] < 0.01


def test_blur_raises_the_distance():
    found = evaluator().metrics(F.avg_pool2d(UNSEEN[:COUNT].float(), 5, 1, 2).byte())
    assert found["frechet_distance"] > 3 * perfect()["frechet_distance"]


def test_a_dropped_digit_lowers_recall_and_the_rarest_share():
    found = evaluator().metrics(UNSEEN[subset().labels[-2 * COUNT :] != 3][:COUNT])
    assert found["rarest_share"] < 0.005 < 0.07 < perfect()["rarest_share"]
    assert found["recall"] < perfect()["recall"] - 0.05
    assert found["precision"] > perfect()["precision"] - 0.05


def test_a_memorised_set_is_seen_only_by_the_copy_check():
    noise = torch.randint(-12, 13, (COUNT, 1, 28, 28), generator=torch.Generator().manual_seed(0))
    found = evaluator().metrics(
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
    assert best == min(curve(run, "quality/frechet_distance_train"), key=lambda point: point[1])[0]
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
    improved = summary(run)["quality"]["frechet_distance_train"] < old["frechet_distance_train"]
    assert torch.load(best, weights_only=True)["iteration"] == (3 if improved else 2)


def test_a_folder_with_only_its_best_checkpoint_goes_on_from_that(train, refused):
    scored = ("resume=auto", "log.evaluate_every=9", "log.evaluate_samples=50", "checkpoint.keep=0")
    run = train(*scored, "train.iterations=2")
    (run / "checkpoints" / "last.pt").unlink()
    refused("another experiment", "train", "resume=auto", "hydra.run.dir=run", "seed=1")
    assert "Resuming at iteration 2" in (train(*scored) / "train.log").read_text()


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"half")])
def test_a_lost_best_checkpoint_is_replaced_by_the_next(train, damage):
    scored = ("log.evaluate_every=9", "log.evaluate_samples=50")
    damage(best := train("train.iterations=2", *scored) / "checkpoints" / "best.pt")
    train("resume=auto", "train.iterations=3", *scored)
    assert torch.load(best, weights_only=True)["iteration"] == 3


def test_no_choice_depends_on_the_test_images():
    data = replace(evaluator().data, held_out=255 - evaluator().data.held_out)
    other = Evaluator(data, evaluator().log, False, False, torch.device("cpu"))
    found = other.metrics(UNSEEN[:COUNT])
    assert found[other.criterion] == perfect()[other.criterion]
    assert found["frechet_distance"] > 10 * perfect()["frechet_distance"]


@pytest.mark.parametrize("distance", [formulas.frechet_distance, formulas.kernel_distance])
def test_a_standard_error_is_how_far_draws_differ(distance):
    reference, *draws = torch.randn(41, 300, 6, generator=torch.Generator().manual_seed(0))
    of = partial(distance, reference)
    spread = torch.tensor([of(draw + 0.5) for draw in draws]).std()
    errors = torch.tensor([formulas.standard_error(of, draw + 0.5) for draw in draws])
    assert 0.7 < errors.mean() / spread < 1.4


def test_known_kernel_distances():
    a, b = torch.ones(5, 4), torch.zeros(7, 4)
    assert formulas.kernel_distance(a, a) == 0 and formulas.kernel_distance(a, b) == 8 + 1 - 2


@pytest.mark.parametrize("size", [(28, 28), (40, 72)])
def test_noise_blur_and_collapse_each_raise_the_sliced_distance(size):
    reference, new = F.interpolate(UNSEEN[:600].float(), size, mode="bilinear").chunk(2)
    patches = SlicedWasserstein(reference.byte())

    def distance(images):
        return patches.distance(patches.features(images.clamp(0, 255).byte()))

    noise = torch.randn(new.shape, generator=torch.Generator().manual_seed(0))
    assert distance(reference) == 0
    for spoilt in new + 40 * noise, F.avg_pool2d(new, 5, 1, 2), new[:2].repeat(150, 1, 1, 1):
        assert distance(spoilt) > 1.5 * distance(new)


OTHER_DATA = (
    "data=folder",
    "data.root=images",
    "data.size=28",
    "data.channels=1",
    "log.evaluate_every=1",
)


def test_other_data_has_a_curve_and_a_best_checkpoint_without_the_extra(train, wgan, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    write_images("images")
    run = train(*OTHER_DATA)
    assert (run / "train.log").read_text().count("no metrics in pretrained features") == 1
    distances = curve(run, "quality/sliced_wasserstein")
    best = torch.load(run / "checkpoints" / "best.pt", weights_only=True)["iteration"]
    assert len(distances) == 4 and best == min(distances, key=lambda point: point[1])[0]
    assert set(summary(run)["quality"]) == {
        *(f"sliced_wasserstein{end}" for end in ("", "_real", "_error")),
        *("copy_share", "copy_share_real"),
    }
    assert "[pretrained]" in wgan("evaluate", run).output


def test_a_model_without_safetensors_is_not_sent_for_conversion(monkeypatch):
    transformers = pytest.importorskip("transformers")
    folder = write_feature_model("snapshot")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: str(folder))
    load, asked = transformers.Dinov2Model.from_pretrained, []
    monkeypatch.setattr(
        transformers.Dinov2Model,
        "from_pretrained",
        lambda name, **named: asked.append(name) or load(name, **named),
    )
    with pytest.raises(Unavailable, match="cannot be loaded"):
        PretrainedFeatures("somebody/model")
    assert asked == ["snapshot"]  # a folder, of which transformers asks the Hub nothing


def test_other_data_is_scored_at_the_end_by_the_feature_model(train):
    transformers = pytest.importorskip("transformers")
    write_feature_model("features")
    write_images("images")
    run = train(*OTHER_DATA, "log.feature_model=features")
    assert [step for step, _ in curve(run, "quality/frechet_distance")] == [4]
    quality = summary(run)["quality"]
    assert {"kernel_distance", "kernel_distance_error", "frechet_distance_train"} < quality.keys()
    assert "confident_share" not in quality and quality["copy_share_real"] == 0

    other = transformers.ViTConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    transformers.ViTModel(other).save_pretrained("other")
    assert (
        summary(train(*OTHER_DATA, "log.feature_model=other", folder="b"))["quality"]
        .keys()
        .isdisjoint(["recall"])
    )


def test_a_failed_download_is_one_short_line(start, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1"), monkeypatch.setenv("HF_HOME", "empty")
    write_images("images")
    output = start(*TRAIN, *arguments(*OTHER_DATA, "log.feature_model=a/model")).succeed()
    (line,) = (line for line in output.splitlines() if "a/model" in line)
    assert "cannot be downloaded" in line and len(line) <= 120
