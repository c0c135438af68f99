import shutil
from dataclasses import replace

import pytest
import torch

import wgan as package
from tests.harness import ROOT, TRAIN, arguments, config_of, gan_of, last, net, subset
from wgan.networks.hazards import find_hazards
from wgan.networks.prepare import prepare_networks


def test_the_example_works_from_the_working_folder_in_workers(start):
    shutil.copy(ROOT / "examples" / "my_nets.py", ".")
    own = [f"model.{role.lower()}._target_=my_nets.{role}" for role in ("Generator", "Critic")]
    rest = (
        "model.pixel_range=[-1,1]",
        "+model.critic.width=6",
        "parallel=ddp",
        "hydra.run.dir=run",
    )
    output = start(*TRAIN, *arguments(*own, *rest)).succeed()
    assert "Penalty path: tuned" in output and "leave model.pixel_range" not in output
    assert last("run")["critic"]["0.weight"].shape == (6, 1, 4, 4)


def test_a_tanh_generator_meets_real_images_in_its_range(train):
    tanh = (net("generator", "TanhGenerator"), "model.pixel_range=[-1,1]")
    gan = gan_of(*tanh)
    pixels = gan.networks.to_pixels(gan.draws.images[:50], gan.draws.dtype)
    assert (pixels.min(), pixels.max()) == (-1, 1)
    samples = package.load(train(*tanh), trust=True).sample(20)
    assert 0 < samples.min() < 0.4 < samples.mean() < 0.6


def test_what_the_user_should_know_is_logged(train):
    log = (
        train(net("generator", "TanhGenerator"), net("critic", "Mixing")) / "train.log"
    ).read_text()
    assert "set it to [-1,1]" in log
    assert "has no such keyword: model.critic.norm" in log
    assert "does not use them: spare.weight, spare.bias" in log
    assert (
        "WARNING: the device count can change this run, or stop it: the critic mixes samples" in log
    )


@pytest.mark.parametrize("model", ["wide", "deep", "fast", "paper"])
@pytest.mark.parametrize(("size", "channels"), [(16, 3), (17, 1), (50, 3), (64, 1), (127, 3)])
def test_the_shipped_networks_fit_any_size_on_the_tuned_path(model, size, channels):
    config = config_of(f"model={model}", "model.conditional=true")
    networks, _ = prepare_networks(config, replace(subset().info, size=size, channels=channels))
    labels = torch.tensor([3, 4])
    images = networks.generate(torch.randn(2, config.model.latent_size), labels)
    assert networks.tuned and images.shape == (2, channels, size, size)
    assert networks.input_gradient(images, labels).shape == images.shape


@pytest.mark.parametrize("model", ["wide", "deep", "fast"])
def test_the_small_critics_see_every_pixel_at_every_size(model):
    config = config_of(f"model={model}", "model.critic.filters=16", "model.critic.units=16")
    for size in range(16, 129):
        networks, _ = prepare_networks(config, replace(subset().info, size=size))
        gradient = networks.input_gradient(torch.rand(4, 1, size, size), None)
        assert gradient.any(0).all(), size


@pytest.mark.parametrize("norm", ["none", "group", "batch"])
@pytest.mark.parametrize("model", ["sharp", "wide", "deep", "fast"])
def test_the_shipped_networks_have_no_hazards(model, norm):
    norms = (f"model.{role}.norm={norm}" for role in ("generator", "critic"))
    config = config_of(f"model={model}", "loss=clip", *norms)
    assert find_hazards(prepare_networks(config, subset().info)[0], config, subset().info) == []


def test_an_awkward_but_sound_critic_trains_without_a_warning(train):
    log = (train(net("critic", "Attending")) / "train.log").read_text()
    assert "The critic is tests.nets.Attending with {}" in log and "device count" not in log
