from dataclasses import replace

import pytest
import torch

from tests.harness import config_of, gan_of, subset
from wgan.core.build import build_networks
from wgan.core.objective import BoundCritic
from wgan.networks import presets
from wgan.networks.layers import Modes

SIZES = [(16, 3), (17, 1), (50, 3), (64, 1), (127, 3), ((16, 100), 3), ((43, 18), 1)]


@pytest.mark.parametrize("model", ["wide", "deep", "fast", "paper", "photo", "resnet"])
@pytest.mark.parametrize(("size", "channels"), SIZES)
def test_the_shipped_networks_fit_any_size(model, size, channels):
    narrow = [f"model.{role}.filters=8" for role in ("generator", "critic")] * (model != "paper")
    config = config_of(f"model={model}", "model.conditional=true", *narrow)
    data = replace(subset().info, size=size, channels=channels)
    networks, labels = build_networks(config, data), torch.tensor([3, 4])
    networks.tune(channels_last=True, one_pass=True, generator_shortcut=True)
    images = networks.generate(torch.randn(2, config.model.latent_size), labels)
    assert images.shape == (2, *data.shape)
    assert BoundCritic(networks, labels).input_gradient(images).shape == images.shape


@pytest.mark.parametrize("model", ["wide", "deep", "fast", "photo"])
def test_the_small_critics_see_every_pixel_at_every_size(model):
    small = ("model.critic.filters=16", "model.critic.units=16", "model.generator.filters=4")
    config = config_of(f"model={model}", *small)
    for size in *range(16, 129), 255, 256, (19, 64):
        data = replace(subset().info, size=size)
        D = BoundCritic(build_networks(config, data), None)
        assert D.input_gradient(torch.rand(4, *data.shape)).any(0).all(), size


@pytest.mark.parametrize("model", ["sharp", "fast"])
def test_no_modes_means_no_mode_code(model):
    gan = gan_of(f"model={model}", "model.generator.modes=0")
    gan.step()
    assert not any(isinstance(layer, Modes) for layer in gan.networks.modules())


def test_a_preset_brings_its_settings_and_others_apply_on_top():
    deep = config_of("model=deep")
    assert (deep.loss.penalty_weight, deep.train.average_span, deep.train.settle) == (1, 0.2, 0)
    assert config_of("model=deep", "experiment=paper").loss.penalty_weight == 10


@pytest.mark.parametrize("data", ["folder", "array", "dataset data._target_=a.b", "cifar10"])
def test_other_data_brings_the_photo_recipe(data):
    def recipe(*words):
        config = config_of(*words)
        return config.model, config.train, config.loss

    own = (*f"data={data}".split(), "data.root=somewhere", "data.channels=1")
    flips = ["train.augment=[flip,color,shift]"] if data == "cifar10" else []
    assert recipe(*own) == recipe("experiment=photos", *flips) != recipe()
    assert recipe(*own, "experiment=digits") == recipe()
    model, train, loss = recipe(*own, "model=wide", "loss=r1")
    assert "Wide" in model.generator["_target_"] and "shift" in train.augment and loss.name == "r1"


@pytest.mark.parametrize("norm", ["group", "batch"])
def test_the_photo_generators_gain_leaves_its_first_images_as_they_are(norm, monkeypatch):
    def images():
        torch.manual_seed(0)
        return presets.PhotoGenerator(3, 32, 8, 0, norm)(torch.randn(4, 8))

    with_gain = images()
    monkeypatch.setattr(presets, "OUTPUT_GAIN", 1)
    torch.testing.assert_close(with_gain, images())


def test_the_gpu_recipe_has_its_own_schedule():
    train = config_of("experiment=photos_gpu").train
    assert (train.decay, train.settle, train.average_span) == (0.8, 0.5, 0.15)


@pytest.mark.slow
def test_the_cifar_recipe_is_the_papers():
    config = config_of("experiment=paper_cifar10")
    train = config.train
    assert (train.lr, train.betas, train.critic_steps, train.decay) == (2e-4, (0, 0.9), 5, 1)
    networks = build_networks(config, replace(subset().info, size=32, channels=3))
    conv, mix = 128 * 128 * 9 + 128, 128 * 128 + 128
    first = 3 * 128 * 9 + 128 + 3 * 128 + 128
    assert sum(w.numel() for w in networks.critic.parameters()) == first + 7 * conv + mix + 129
