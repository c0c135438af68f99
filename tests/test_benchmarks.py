"""A benchmark of quality gives no figures from other images than it names."""

import sys

import pytest
import torch

from tests.harness import last, write_images


@pytest.fixture
def benchmark(start):
    return lambda name, *words: start(sys.executable, "-m", f"benchmarks.{name}", *words).result()


def assert_refused(result, message):
    assert result.status == 1 and message in result.output, result.output
    assert "Traceback" not in result.output


@pytest.mark.parametrize("name", ["sampling_noise", "other_classifiers"])
def test_a_run_whose_mnist_has_gone_is_not_scored_on_the_subset(benchmark, train, name):
    run = train("log.evaluate_samples=20")
    saved = last(run)
    saved["data"] |= {"source": "mnist", "fingerprint": "of all 60,000"}
    torch.save(saved, run / "checkpoints" / "last.pt")
    assert_refused(benchmark(name, run), "trained on other images")


def test_a_run_on_the_subset_has_sampling_noise_and_no_other_classifiers(benchmark, train):
    run = train("log.evaluate_samples=20")
    result = benchmark("sampling_noise", run)
    assert result.status == 0 and result.output.count("±") == 2, result.output
    assert_refused(benchmark("other_classifiers", run), "needs all of MNIST")


def test_sampling_noise_says_why_it_cannot_score(benchmark, train):
    run = train("data=folder", f"data.root={write_images('images', count=4)}")
    assert_refused(benchmark("sampling_noise", run), "at least 8 images")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [((), "data.root=MNIST_FOLDER"), (["log.evaluate_every=0"], "needs the quality figures")],
)
def test_time_to_quality_does_not_train_in_vain(benchmark, overrides, message):
    assert_refused(benchmark("time_to_quality", "data.download=false", *overrides), message)
