"""With stand-in weights, since Inception's own need a download."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch_fidelity
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

from tests.harness import subset, write_images
from wgan.metrics.fid import fid_and_kid


def write_weights(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        torch.save({}, "weights.pth")
        network = FeatureExtractorInceptionV3("any", ["2048"], "weights.pth")
    torch.manual_seed(0)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):  # which keeps the features from fading to 0
            torch.nn.init.kaiming_normal_(layer.weight)
    torch.save(network.state_dict(), "weights.pth")


@pytest.mark.slow
def test_it_gives_what_torch_fidelitys_own_command_gives(train, wgan, start, monkeypatch):
    write_weights(monkeypatch)
    run = train(
        "data=folder", f"data.root={write_images('real', 10, size=(16, 16))}", "data.size=16"
    )
    assert wgan("sample", run, "--out", "fake", "--count", 10).status == 0
    theirs = start(
        *(sys.executable, "-m", "torch_fidelity.fidelity", "--input1", "fake", "--input2", "real"),
        *("--fid", "--kid", "--kid-subset-size", 10, "--cpu", "--json", "--silent", "--no-cache"),
        *("--feature-extractor-weights-path", "weights.pth", "--save-cpu-ram"),
    )
    result = wgan("evaluate", run, "--fid", "--fid-weights", "weights.pth", "--count", 10, "--json")
    ours, expected = (
        json.JSONDecoder().raw_decode(text, text.index("{"))[0]
        for text in (result.output, theirs.succeed())
    )
    assert (ours["fid_samples"], ours["fid_real_images"]) == (10, 10) and ours["fid"] > 0
    names = "frechet_inception_distance", "kernel_inception_distance_mean"
    np.testing.assert_allclose(
        [ours["fid"], ours["kid"]], [expected[name] for name in names], rtol=1e-3
    )


def test_inception_runs_on_the_models_gpu(monkeypatch):
    current, used = [0], []

    def exchange(index):
        current.append(index)
        return current[-2]

    def calculate(**options):
        used.append((options["cuda"], current[-1]))
        return defaultdict(float)

    monkeypatch.setattr(torch.cuda, "_exchange_device", exchange)
    monkeypatch.setattr(torch.cuda, "_maybe_exchange_device", exchange)
    monkeypatch.setattr(torch_fidelity.utils, "create_feature_extractor", lambda *_, **__: None)
    monkeypatch.setattr(torch_fidelity, "calculate_metrics", calculate)
    model = SimpleNamespace(
        classes=(),
        stream=lambda count, *_: [torch.zeros(count, 1, 28, 28)],
        weight=SimpleNamespace(is_cuda=True, get_device=lambda: 1),
    )
    fid_and_kid(model, subset(), 10, None)
    assert used == [(True, 1)] and current[-1] == 0


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("was_run"),)


@pytest.mark.parametrize("content", [None, {"other": torch.ones(1)}, Payload()])
def test_bad_weights_are_a_short_error(run, refused, content):
    if content is not None:
        torch.save(content, "weights.pth")
    refused(
        "weights cannot be loaded.*--fid-weights",
        "evaluate",
        run,
        "--fid-weights",
        "weights.pth",
    )
    assert not Path("was_run").exists()
