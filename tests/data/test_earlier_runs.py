"""A saved run keeps the pixels and the augmentation that it trained on."""

import json
from dataclasses import replace

import pytest
import torch

import wgan as package
from tests.data.samples import write_graded, write_misread
from tests.harness import ROOT, config_of, gap, last
from wgan.data.dataset import DataInfo
from wgan.data.load import load_data

FIXTURES = ROOT / "tests" / "fixtures"


def test_reader_2_gives_the_pixels_of_its_release():
    expected = json.loads((FIXTURES / "reader_2_fingerprints.json").read_text())
    like = replace(DataInfo("", "", "", 3, 16, ()), reader=2)
    cases = [f"{words} data.channels={count}" for words in write_misread() for count in (1, 3)]
    configs = {case: config_of(*case.split(), "data.size=16").data for case in cases}
    assert {case: load_data(c, like).info.fingerprint for case, c in configs.items()} == expected


def test_a_run_of_format_4_goes_on_as_it_began_and_takes_its_own_labels(wgan):
    """It took its second channel for transparency and mirrored. Its classes are 1 to 3."""
    write_graded()
    path = FIXTURES / "format_4_array.pt"
    expected = torch.load(FIXTURES / "format_4_array_results.pt", weights_only=True)
    result = wgan("train", f"resume={path}", "data.root=graded.npz", "hydra.run.dir=run")
    assert result.status == 0, result.output
    assert gap(expected["critic"], last("run")["critic"]) < 1e-8

    model, (low, high) = package.load(path), last("run")["config"]["data"]["range"]
    torch.testing.assert_close(model.sample(2, label=1), expected["first_class"])
    assert model.denormalize(torch.full((1, 3, 1, 1), 0.25)).flatten().tolist() == pytest.approx(
        [low + (high - low) / 4] * 3
    )
