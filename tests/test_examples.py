"""The example losses have the effect that they describe."""

import pytest
import torch

import wgan as package
from tests.harness import arguments, curve, last
from wgan.metrics.classifier import load_classifier

CLASSIFIER = (
    "model.conditional=true",
    "model.critic._target_=examples.classifier.Critic",
    "+model.critic.width=8",
    "loss._target_=examples.classifier.WithClassifier",
)
LAZY = "loss._target_=examples.lazy_penalty.LazyR1", "model=fast"


@pytest.mark.slow
@pytest.mark.parametrize("words", [CLASSIFIER, (*LAZY, "+loss.every=2")])
def test_verify_passes(wgan, words):
    result = wgan(
        "verify", *arguments(*words, "train.batch_size=12", "parallel.devices=2", "parallel=dp")
    )
    assert result.status == 0, result.output


@pytest.mark.slow
def test_the_classifier_teaches_the_generator_its_labels(train):
    run = train(*CLASSIFIER, "train.iterations=300", "train.batch_size=64", "log.every=100")
    images = package.load(run).sample(200)
    agree = load_classifier()(images)[1].argmax(1) == torch.arange(200) % 10
    assert agree.float().mean() > 0.6
    assert curve(run, "cost/G_classifier")[-1][1] < 0.5


def test_the_lazy_penalty_comes_on_every_16th_step_also_across_a_resume(train):
    train(*LAZY, "train.iterations=10", "parallel=dp")
    run = train(*LAZY, "train.iterations=33", "resume=auto")
    assert [step for step, _ in curve(run, "cost/penalty")] == [16, 32]
    assert last(run)["loss"]["steps"] == 33
