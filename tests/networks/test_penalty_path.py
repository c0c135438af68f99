import random

import pytest
import torch
from torch import nn

from tests.harness import config_of, gap, net, subset
from wgan.networks import Pair
from wgan.networks.penalty_path import obstacle
from wgan.run.trace import first_gradients


def penalty_gradients(critic, x, tuned):
    pair = Pair(nn.Identity(), critic, tuned=tuned)
    cost = (pair.input_gradient(x, None).flatten(1).norm(dim=1) - 1).square().sum()
    cost = cost + pair.score_gap(x, x.flip(0) / 2, None).sum()
    return dict(enumerate(torch.autograd.grad(cost, list(critic.parameters()))))


@pytest.mark.parametrize("seed", range(30))
def test_tuned_equals_plain_for_any_piecewise_linear_chain(seed):
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    channels = choose([1, 3])
    x = torch.rand(3, channels, choose([21, 24]), choose([22, 27]), dtype=torch.float64)
    layers = []
    for width in choose([1, 4]), 5:
        kernel, stride = (choose([1, 3, 4]), choose([2, 3])), (choose([1, 2]), choose([1, 2]))
        conv = nn.Conv2d(channels, width, kernel, stride, choose([0, 1, 2]), bias=choose([0, 1]))
        activation = choose([nn.ReLU(), nn.LeakyReLU(0.1), nn.LeakyReLU(0.3, inplace=True)])
        pool = choose([nn.Identity(), nn.AvgPool2d(2, 1), nn.MaxPool2d(2, 1), nn.ZeroPad2d(1)])
        layers.append(nn.Sequential(conv, activation, pool))
        channels = width
    head = (nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(20, 3), nn.ReLU(), nn.Linear(3, 1))
    critic = nn.Sequential(*layers, *head).double()
    assert obstacle(critic) is None
    assert gap(penalty_gradients(critic, x, False), penalty_gradients(critic, x, True)) < 1e-10


@pytest.mark.parametrize("layer", [nn.Tanh(), nn.GroupNorm(2, 4)])
def test_the_shortcut_is_wrong_where_it_is_refused(layer):
    torch.manual_seed(0)
    critic = nn.Sequential(nn.Conv2d(1, 4, 3), layer, nn.Flatten(), nn.Linear(16, 1)).double()
    x = torch.rand(3, 1, 4, 4, dtype=torch.float64)
    assert type(layer).__name__ in obstacle(critic)
    assert gap(penalty_gradients(critic, x, False), penalty_gradients(critic, x, True)) > 1e-4


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(2, 2, 3, groups=2),
        nn.Conv2d(2, 2, 3, padding="same"),
        nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect"),
        nn.utils.spectral_norm(nn.Conv2d(2, 2, 3)),
        nn.utils.parametrizations.weight_norm(nn.Conv2d(2, 2, 3)),
        nn.Dropout(),
    ],
)
def test_unusual_layers_take_the_plain_path(layer):
    assert "layer 0" in obstacle(nn.Sequential(layer))


@pytest.mark.parametrize("recipe", [(), ("experiment=paper",), ("model.conditional=true",)])
def test_the_shipped_critics_agree_on_both_paths(recipe):
    tuned, plain = (
        first_gradients(config_of(*recipe, "precision=fp64", f"loss.tuned={flag}"), subset())
        for flag in ("true", "false")
    )
    assert gap(plain, tuned) < 1e-10


def test_the_log_says_which_path(train):
    assert "Penalty path: tuned" in (train(folder="a") / "train.log").read_text()
    log = (train(net("critic", "Critic"), folder="b") / "train.log").read_text()
    assert "Penalty path: plain, since Critic is not an nn.Sequential" in log
