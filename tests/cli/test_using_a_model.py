import resource
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import wgan as package
from tests.harness import FRESH_PYTHON, wait_until, write_images

CLASSES = ("cat", "dog", "émeu")


@pytest.fixture
def conditional(train):
    root = write_images("images", classes=CLASSES)
    return train(
        "data=folder",
        f"data.root={root}",
        "data.size=[18,22]",
        "model.conditional=true",
        "model.generator.norm=batch",
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_sample_leaves_the_earlier_file_and_no_other(run, start, number):
    out = Path("out/a.npz")
    out.parent.mkdir()
    out.write_text("earlier")
    command = (sys.executable, "-m", "wgan", "sample", run, "--out", out, "--count", "1e7")
    # The tests may run in the background or under nohup, where a signal is ignored.
    process = start(*command, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    wait_until(lambda: sum(path.stat().st_size for path in out.parent.iterdir()) > 1e5)
    process.popen.send_signal(number)
    result = process.result()
    assert result.status == 128 + number and "Traceback" not in result.output, result.output
    assert list(out.parent.iterdir()) == [out] and out.read_text() == "earlier"


def test_a_folder_that_cannot_be_finished_holds_no_half_image(run, start):
    command = (sys.executable, "-m", "wgan", "sample", run, "--out", "folder")
    result = start(
        *command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
    ).result()
    assert result.status == 1 and "cannot write folder" in result.output, result.output
    assert not list(Path("folder").iterdir())


def test_every_output_holds_the_same_images(run, wgan):
    for out in "a.npz", "a.png", "folder":
        assert wgan("sample", run, "--out", out, "--count", "3e2", "--seed", 4).status == 0
    images = np.load("a.npz")["images"]
    assert images.shape == (300, 28, 28, 1) and images.dtype == np.uint8

    state = torch.get_rng_state()
    model = package.load(run / "checkpoints" / "last.pt")
    samples = model.sample(300, seed=4)
    assert torch.equal(state, torch.get_rng_state())
    assert np.array_equal(images[..., 0], (samples[:, 0] * 255).round())
    torch.testing.assert_close(model.sample(2, seed=4), samples[:2])
    assert not torch.allclose(model.sample(2), samples[:2])
    assert np.array_equal(Image.open("folder/000299.png"), images[299, ..., 0])
    assert np.array_equal(np.asarray(Image.open("a.png"))[2:30, 32:60], images[1, ..., 0])


def test_a_walk_is_smooth_and_closed(run, wgan):
    assert wgan("sample", run, "--out", "walk.gif", "--count", 4).status == 0
    with Image.open("walk.gif") as gif:
        frames = np.stack([np.array(f.convert("L"), float) for f in ImageSequence.Iterator(gif)])
    steps = abs(frames - np.roll(frames, 1, 0)).mean((1, 2))
    assert len(frames) == 72 and 0 < steps.max() < abs(frames[0] - frames[36]).mean() / 2


def test_classes_by_name_or_number_and_a_row_for_each(conditional, wgan, refused):
    model = package.load(conditional)
    assert model.classes == CLASSES
    assert torch.equal(model.sample(3, label="dog"), model.sample(3, label=1))
    assert torch.equal(model.sample(np.int64(3), label="e\u0301meu"), model.sample(3, label=2))
    assert not torch.equal(model.sample(3, label="dog"), model.sample(3, label="cat"))
    wgan("sample", conditional, "--out", "emu.npz", "--label", "émeu", "--count", 30)
    wgan("sample", conditional, "--out", "grid.png")
    emus, grid = np.load("emu.npz"), np.asarray(Image.open("grid.png"))
    assert set(emus["labels"]) == {2} and grid.shape == (3 * 20 + 2, 10 * 24 + 2, 3)
    assert np.array_equal(grid[42:60, 26:48], emus["images"][5])
    refused("Give one of cat, dog, émeu", "sample", conditional, "--out", "a.png", "--label", 3)


def test_refusals(run, refused):
    refused("must end in .png", "sample", run, "--out", "a.jpg")
    refused("count must be", "sample", run, "--out", "a.png", "--count", 0)
    refused("at most .* .npz", "sample", run, "--out", "a.gif", "--count", "1e6")
    refused("at most", "sample", run, "--out", "a.npz", "--count", "1e30")
    refused("seed must be", "sample", run, "--out", "folder", "--seed", -1)
    refused("model.conditional=true", "sample", run, "--out", "a.png", "--label", 7)
    refused("not an empty folder", "sample", run, "--out", run)
    refused("must end in .pt2 or .onnx", "export", run, "--out", "a.pt")
    for out in "train.log/a.png", "train.log/below/a.png", "train.log/folder":
        refused("log is not a folder. Move it away", "sample", run, "--out", run / out)
    refused("device must be auto, cpu", "sample", run, "--out", "a.png", "--device", "gpu")
    refused("torch sees no GPU", "evaluate", run, "--device", "cuda")
    refused("no runs in", "rank", "nowhere")
    assert [path.name for path in Path().iterdir()] == ["run"]


WITHOUT_WGAN = """
import sys
sys.modules["wgan"] = None
import numpy as np, onnxruntime, torch

for name in sys.argv[1:]:
    inputs = dict(np.load(f"{name}.npz"))
    expected = inputs.pop("images")
    program = torch.export.load(f"{name}.pt2").module()
    session = onnxruntime.InferenceSession(f"{name}.onnx")
    for count in 1, 7:
        part = {key: value[:count] for key, value in inputs.items()}
        by_torch = program(*map(torch.from_numpy, part.values())).detach().numpy()
        for images in by_torch, session.run(["images"], part)[0]:
            np.testing.assert_allclose(images, expected[:count], atol=1e-5)
            print("equal")
"""


@pytest.mark.slow
def test_exports_run_without_this_package(train, conditional, wgan, start):
    runs = {"plain": train("precision=fp64", folder="mnist"), "conditional": conditional}
    for name, run in runs.items():
        for suffix in ".pt2", ".onnx":
            result = wgan("export", run, "--out", name + suffix)
            assert result.status == 0 and len(result.output.splitlines()) == 1, result.output
        model = package.load(run)
        labels = {"labels": model.positions(7, None)} if model.classes else {}
        np.savez(name, latents=next(model.latents(7, 0)), **labels, images=model.sample(7))
    assert start(*FRESH_PYTHON, "-c", WITHOUT_WGAN, *runs).succeed().count("equal") == 8
