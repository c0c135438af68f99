import json
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from tests.harness import curve, summary
from wgan.metrics.copying import match

CPU = torch.device("cpu")


def noise(count, seed=0, channels=3, high=256, dtype=np.uint8):
    return np.random.default_rng(seed).integers(0, high, (count, channels, 16, 16), dtype)


def share(samples, training, flip=False):
    return match(torch.from_numpy(samples.copy()), training, flip, CPU).copy_share


@pytest.mark.parametrize("seed", range(6))
def test_the_nearest_image_is_that_of_a_plain_search(seed, monkeypatch):
    monkeypatch.setattr("wgan.metrics.copying.CHUNK_VALUES", 1)
    samples, training, flip = noise(9, seed, seed + 1), noise(150, 99, seed + 1), bool(seed % 2)
    found = match(torch.from_numpy(samples), training, flip, CPU)
    pool = np.concatenate([training, training[..., ::-1]][: 1 + flip]) / 255
    distances = np.sqrt(((samples[:, None] / 255 - pool) ** 2).sum((2, 3, 4)))
    np.testing.assert_allclose(found.nearest, pool[distances.argmin(1)], atol=1e-6)
    np.testing.assert_allclose(found.distances, distances.min(1), rtol=1e-5)
    assert found.copy_share == 0


def test_a_noisy_copy_is_found_though_the_set_repeats_or_mirrors_its_image():
    images = noise(20, high=220)
    copies, mirrored = images + noise(20, 1, high=30), images[..., ::-1]
    assert share(copies, np.concatenate([images] * 3)) == 1
    assert share(copies, np.concatenate([images, mirrored]), flip=True) == 1
    assert share(copies[..., ::-1], images, flip=True) == 1
    assert share(copies[..., ::-1], images) == 0


def test_new_images_of_low_contrast_are_no_copies():
    training, new = (30_000 + noise(40, seed, 2, 100, np.uint16) for seed in (0, 1))
    assert (share(new, training), share(training, training)) == (0, 1)


@pytest.fixture
def memorised(train, monkeypatch):
    """Train a generator that returns its 24 training images, every other one mirrored, offline."""
    monkeypatch.setitem(sys.modules, "transformers", None)

    def call(*overrides, channels=3):
        np.save("set.npy", noise(24, channels=channels))
        data = "data=array", "data.root=set.npy", "data.size=16", "model.pixel_range=[0,1]"
        generator = "model.generator._target_=tests.nets.Memoriser"
        return train(*data, generator, "log.evaluate_every=2", "train.lr=1e-9", *overrides)

    return call


@pytest.mark.parametrize("channels", [3, 2])
@pytest.mark.parametrize("augment", ["[]", "[flip]"])
def test_a_memorised_set_shows_during_training(memorised, wgan, augment, channels):
    run = memorised(f"train.augment={augment}", channels=channels)
    (step, found), (last_step, _) = curve(run, "quality/copy_share")
    assert (step, last_step) == (2, 4) and (found == 1 if "flip" in augment else 0 < found < 1)
    assert summary(run)["quality"]["copy_share_real"] == 0
    assert f"COPIES 2: {found:.0%} of samples" in (run / "train.log").read_text()
    result = wgan("evaluate", run, "--trust", "--json", "--nearest", "pairs.png")
    figures = json.loads(result.output[result.output.index("{") : result.output.index("}") + 1])
    assert figures["copy_share"] == pytest.approx(found) and Image.open("pairs.png").width > 100


@pytest.mark.parametrize("augment", ["[]", "[flip]"])
def test_the_picture_has_the_closest_pairs_first(memorised, wgan, refused, augment):
    run = memorised(f"train.augment={augment}")
    result = wgan("evaluate", run, "--trust", "--count", "40", "--nearest", "new/pairs.png")
    assert "the closest 36 of 40 samples" in result.output  # more than the set has images
    picture = np.asarray(Image.open("new/pairs.png")).transpose(2, 0, 1).astype(int)
    corners = [(4 + 22 * (i // 6), 4 + 40 * (i % 6)) for i in range(36)]
    left, right = (
        np.stack([picture[:, y : y + 16, x + dx : x + dx + 16] for y, x in corners])
        for dx in (0, 18)
    )
    distances = list(((left - right) ** 2).sum((1, 2, 3)))
    assert distances == sorted(distances) and distances[0] == 0
    assert (distances[-1] == 0) == ("flip" in augment)
    known = np.concatenate([noise(24), noise(24)[..., ::-1]][: 1 + ("flip" in augment)])
    assert all((image == known).all((1, 2, 3)).any() for image in right)
    refused("--nearest must end in .png", "evaluate", run, "--nearest", "pairs.jpg")
