"""A model gives back what its data held: the channels, the units and the labels."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import wgan as package
from tests.data.samples import fields
from tests.harness import config_of, events, gap, job_of, last, pictures, slow, state, summary
from wgan.sweep.trial import _objective
from wgan.trainer import Trainer

SMALL = ("data=array", "data.root=a.npz", "data.size=16")
SMALL += ("model.generator.filters=4", "model.critic.filters=4")


@pytest.mark.parametrize(("channels", "panels"), [(2, (1, 2)), (6, (2, 3)), slow(16, (4, 4))])
def test_every_command_takes_any_channels(train, wgan, channels, panels):
    offsets = 100 * np.arange(channels)
    np.savez("a.npz", fields(channels).transpose(0, 2, 3, 1) * 5 + offsets)
    run = train(*SMALL, "log.evaluate_every=2", "train.augment=[flip,color,shift]")
    assert "no metrics in pretrained features" in (run / "train.log").read_text()
    assert {"samples/real", "samples/generated", "critic/input_gradient"} <= events(run).keys()
    assert (
        _objective(summary(run), config_of(*SMALL)) == summary(run)["quality"]["sliced_wasserstein"]
    )
    result = wgan("evaluate", run, "--json", "--fid")
    assert "There is no FID" in result.output
    assert math.isfinite(json.JSONDecoder().raw_decode(result.output)[0]["sliced_wasserstein"])

    for out in "s.npz", "s.png", "s.gif", "folder":
        assert wgan("sample", run, "--out", out, "--count", 4).status == 0
    saved, model = np.load("s.npz"), package.load(run)
    assert saved["values"].dtype == np.float32
    assert np.array_equal(saved["values"], model.denormalize(model.sample(4)).movedim(1, 3))
    assert np.allclose(saved["values"], saved["images"] / 255 * 5 + offsets, atol=0.03)
    picture = np.asarray(Image.open("folder/000003.png"))
    assert picture.shape == tuple(18 * count - 2 for count in panels)
    assert np.array_equal(picture[-16:, -16:], saved["images"][3, ..., -1])
    assert np.asarray(Image.open("s.png")).shape == tuple(40 * count - 2 for count in panels)

    assert wgan("export", run, "--out", "g.pt2").status == 0
    assert torch.export.load("g.pt2").module()(torch.randn(3, 64)).shape == (3, channels, 16, 16)


def test_8_bits_have_no_values_and_end_at_255(run, wgan):
    wgan("sample", run, "--out", "s.npz")
    assert np.load("s.npz").files == ["images"]
    assert package.load(run).denormalize(torch.ones(1, 1, 1, 1)).item() == 255
    with pytest.raises(package.UserError, match="takes floats N×1×H×W"):
        package.load(run).denormalize(torch.ones(4, 28, 28, 1))


@pytest.mark.parametrize("mode", ["dp", slow("ddp")])
def test_fields_resume_and_spread_as_any_other_data(train, wgan, mode):
    np.savez("a.npz", fields(2) * [[[40]], [[3]]] - 2)
    whole = train(*SMALL, "precision=fp64", "checkpoint.every=2")
    words = f"resume={whole}/checkpoints/0000002.pt", f"parallel={mode}", "hydra.run.dir=again"
    assert wgan("train", *words).status == 0
    assert gap(state(whole), state("again")) < 1e-8
    assert np.shape(last(whole)["config"]["data"]["range"]) == (2, 2)


def test_only_cifar10_is_mirrored_unasked():
    for data in "folder", "array", "mnist", "fashion_mnist", "cifar10":
        for recipe in (), ("experiment=photos",), ("experiment=photos_gpu",):
            augment = config_of(f"data={data}", "data.root=x", *recipe).train.augment
            assert ("flip" in augment) == (data == "cifar10")
    assert not config_of("data=cifar10", "experiment=digits").train.augment


@pytest.mark.parametrize(
    ("images", "words", "expected"),
    [
        (pictures(), (), ["color", "shift"]),
        (fields(1), (), ["color", "shift"]),
        (fields(3) * 2 - 1, (), ["color", "shift"]),
        (fields(1) * 40, (), ["shift"]),
        (fields(2), (), ["shift"]),
        (fields(3) * 900, (), ["shift"]),
        (fields(2), ("train.augment=[color]",), ["color"]),
    ],
)
def test_measurements_get_no_colour_augmentation_unasked(images, words, expected):
    np.savez("a.npz", images)
    assert list(Trainer(job_of(*SMALL, *words)).config.train.augment) == expected


@pytest.mark.parametrize(
    ("count", "words", "expected"),
    [
        (20_000, "train.iterations=3600", []),
        (19_999, "train.iterations=3600", ["color", "shift"]),
        (20_000, "train.iterations=4000", ["color", "shift"]),
        (20_000, "train.augment=[flip,shift]", ["flip", "shift"]),
    ],
)
def test_a_short_run_on_a_large_set_is_not_augmented_unasked(count, words, expected):
    np.savez("a.npz", np.resize(pictures(), (count, *pictures().shape[1:])))
    job = job_of(*SMALL, "train.batch_size=64", "train.critic_steps=5", words)
    assert list(Trainer(job).config.train.augment) == expected


@pytest.fixture
def graded(train):
    np.savez("a.npz", images=pictures(), labels=np.resize([2, -1, 10], 12))
    return train(*SMALL, "model.conditional=true")


def test_a_class_that_is_a_number_has_that_label(graded, wgan, refused):
    model = package.load(graded)
    z = next(model.latents(3, 0))
    for position, label in enumerate([-1, 2, 10]):
        positions, labels = torch.full((3,), position), torch.full((3,), label)
        expected = (model.generator.generator(z, positions) + 1) / 2
        for images in model.sample(3, label=label), model.generator(z, labels):
            torch.testing.assert_close(images, expected)
        score = model.critic.critic(2 * expected - 1, positions)
        torch.testing.assert_close(model.critic(expected, labels), score)
        assert wgan("sample", graded, "--out", "s.npz", "--count", 3, "--label", label).status == 0
        assert np.load("s.npz")["labels"].tolist() == [label] * 3
    wgan("sample", graded, "--out", "s.npz", "--count", 4)
    assert np.load("s.npz")["labels"].tolist() == [-1, 2, 10, -1]

    refused(
        "no class '0'. Give one of -1, 2, 10.", "sample", graded, "--out", "s.png", "--label", 0
    )
    wrong = torch.tensor([2, 1, 2])
    for call in (
        lambda: model.sample(1, label=1),
        lambda: model.generator(z, wrong),
        lambda: model.critic(expected, wrong),
    ):
        with pytest.raises(package.UserError, match="no class 1"):
            call()


def test_folders_that_are_numbers_are_their_labels(train):
    for name in "01", "02", "10":
        Path("images", name).mkdir(parents=True)
        Image.fromarray(pictures()[0]).save(f"images/{name}/a.png")
    model = package.load(train("data=folder", "data.root=images", "model.conditional=true"))
    for label in 1, "1", "01":
        assert torch.equal(model.sample(1, label=label), model.sample(1))


@pytest.mark.slow
def test_an_export_takes_those_labels_and_fails_on_others(graded, wgan):
    onnxruntime = pytest.importorskip("onnxruntime")
    for name in "g.pt2", "g.onnx":
        assert wgan("export", graded, "--out", name).status == 0
    session, program = onnxruntime.InferenceSession("g.onnx"), torch.export.load("g.pt2").module()

    def by_onnx(z, labels):
        return torch.tensor(session.run(None, {"latents": z.numpy(), "labels": labels.numpy()})[0])

    z, labels = torch.randn(3, 64), torch.tensor([10, -1, 2])
    for generate in program, by_onnx:
        expected = package.load(graded).generator(z, labels)
        torch.testing.assert_close(generate(z, labels), expected, rtol=0, atol=1e-4)
        for wrong in 0, 1, -2, 3:
            with pytest.raises(Exception, match=r"out of|invalid index"):
                generate(z, torch.tensor([10, wrong, 2]))
