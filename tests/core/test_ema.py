"""The EMA generator samples with BatchNorm statistics of its own."""

import json

import pytest
import torch

import wgan as package
from tests.harness import gan_of, gap, last, net, summary

LAGGING = net("generator", "Normalising"), "train.lr=0.2", "train.decay=0", "train.average_span=1"


def standardised(generator):
    """The mean and the deviation of what leaves BatchNorm, before its scale and shift."""
    linear, norm, _ = generator.block
    x = linear(torch.randn(20_000, linear.in_features, generator=torch.Generator().manual_seed(0)))
    x = (x - norm.running_mean) / norm.running_var.sqrt()
    return x.mean(0).abs().max(), (x.std(0) - 1).abs().max()


def test_the_saved_statistics_fit_the_saved_weights(train):
    run = train(*LAGGING, "train.batch_size=64", "train.iterations=20")
    generator = package.load(run, trust=True).generator.generator.network
    assert max(standardised(generator)) < 0.1
    live = {name: x for name, x in last(run)["generator"].items() if "running" in name}
    generator.load_state_dict(live, strict=False)
    assert max(standardised(generator)) > 0.2


def test_fitting_them_changes_nothing_in_training():
    def state(samples):
        gan = gan_of(net("generator", "UsualGenerator"))
        for _ in range(3):
            gan.step()
            samples and gan.model().sample(1)
        return gan.networks.state_dict() | gan.ema.state_dict()

    assert gap(state(samples=False), state(samples=True)) == 0


@pytest.mark.parametrize(
    "generator",
    [net("generator", "UsualGenerator"), "model.generator.norm=batch model.conditional=true"],
)
def test_samples_are_the_same_in_every_mode_and_after_a_resume(train, generator):
    def ema(*words, folder):
        run = train(*generator.split(), "precision=fp64", "train.decay=0", *words, folder=folder)
        return last(run)["averaged_generator"]

    expected = ema(folder="single")
    for mode in "dp", "ddp":
        assert gap(expected, ema(f"parallel={mode}", folder=mode)) < 1e-8
    ema("train.iterations=2", folder="resumed")
    assert gap(expected, ema("resume=auto", folder="resumed")) == 0


def test_the_runs_own_pictures_come_from_them(train):
    gan = gan_of(*LAGGING)
    for _ in range(4):
        gan.step()
    assert torch.equal(gan.model().sample(3), package.load(train(*LAGGING), trust=True).sample(3))


def test_without_an_ema_the_statistics_are_the_live_ones(train):
    saved = last(train(net("generator", "Normalising"), "train.average=0"))
    assert gap(saved["generator"], saved["averaged_generator"]) < 1e-7


def test_a_frozen_layer_keeps_its_statistics(train):
    saved = last(train(net("generator", "NormalisingTwice")))["averaged_generator"]
    assert not saved["frozen.0.running_mean"].any() and saved["block.1.running_mean"].any()


def test_an_earlier_checkpoint_keeps_its_statistics_when_it_is_evaluated(train, wgan):
    run = train(*LAGGING)
    saved, path = last(run), run / "checkpoints" / "last.pt"
    saved["averaged_generator"] |= {k: v for k, v in saved["generator"].items() if "running" in k}
    torch.save(saved, path)
    expected = package.load(run, trust=True).sample(100)
    words = "trust=true", "log.evaluate_every=1", "log.evaluate_samples=20"
    assert wgan("train", f"resume={run}", *words).status == 0
    assert torch.equal(package.load(run, trust=True).sample(100), expected)
    scored = json.loads(wgan("evaluate", run, "--trust", "--json").output)
    name = "frechet_distance"
    assert summary(run)["quality"][name] == pytest.approx(scored[name], rel=1e-4)
