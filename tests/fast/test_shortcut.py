"""Under the shortcut, any critic has the stock gradients."""

import copy
import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import residual
from tests.harness import gap, gradients_of, net, probed
from wgan import losses
from wgan.config.classes import find
from wgan.config.source import loss_files
from wgan.core.objective import BoundCritic, Networks
from wgan.networks.build import Adapter

ACTIVATIONS = [
    *(F.relu, torch.relu, torch.Tensor.relu_, nn.ReLU(True), nn.LeakyReLU(0.1), F.leaky_relu_),
    *(nn.LeakyReLU(0.3, True), nn.LeakyReLU(-0.5), torch.tanh, F.silu, F.gelu, nn.Identity()),
]


class Block(nn.Module):
    def __init__(self, choose, inputs, outputs):
        super().__init__()
        groups, kernel = (
            choose([1, 1, 2]) if inputs % 2 == 0 else 1,
            (choose([1, 3, 4]), choose([2, 3])),
        )
        stride, padding = choose(
            [((choose([1, 2]), 2), choose([0, 1, 2])), (1, "same"), (1, "valid")]
        )
        self.conv = choose([lambda conv: conv, nn.utils.parametrizations.weight_norm])(
            nn.Conv2d(
                *(inputs, outputs, kernel, stride, padding, choose([1, 1, 2]), groups),
                bias=choose([True, False]),
                padding_mode=choose(["zeros", "zeros", "reflect"]),
            )
        )
        self.norm = choose([nn.Identity(), nn.GroupNorm(2, outputs), nn.InstanceNorm2d(outputs)])
        self.inner = choose(
            [
                nn.Conv2d(outputs, outputs, 3, padding=1),
                nn.ConvTranspose2d(outputs, outputs, 3, 1, 1),
            ]
        )
        self.first, self.second = choose(ACTIVATIONS), choose(ACTIVATIONS)
        self.pool = choose([nn.Identity(), nn.AvgPool2d(2, 1), nn.MaxPool2d(2, 1), nn.ZeroPad2d(1)])

    def forward(self, x):
        x = self.first(self.norm(self.conv(x)) + 0)
        return self.pool(self.second(x + self.inner(x)))


class RandomCritic(nn.Module):
    def __init__(self, choose, channels):
        super().__init__()
        width = choose([2, 4, 20])
        self.blocks = nn.Sequential(Block(choose, channels, width), Block(choose, width, 4))
        self.hidden, self.activation, self.score = (
            nn.Linear(16, 3),
            choose(ACTIVATIONS),
            nn.Linear(3, 1),
        )

    def forward(self, x):
        x = F.adaptive_avg_pool2d(self.blocks(x), 2).view(len(x), -1)
        return self.score(self.activation(self.hidden(x)))


class OfTheWeights(losses.Loss):
    """Differentiates the score for the weights, twice."""

    def critic(self, D, real, fake, eps):
        weights = list(D.networks.critic.parameters())
        slopes = torch.autograd.grad(D(real).sum(), weights, create_graph=True)
        return {"cost": D(fake) + sum(slope.square().sum() for slope in slopes)}


LOSSES = [
    *(find("loss", file["loss._target_"])(1.0) for file in loss_files().values()),
    OfTheWeights(),
]


def gradients(critic, loss, real, layout):
    adapter = Adapter(copy.deepcopy(critic), real.shape[1:], (), shipped=False)
    networks = Networks(adapter, adapter, loss)
    if layout:
        networks.tune(channels_last=layout == "channels last", one_pass=True)
    D, fake = BoundCritic(networks, None), (real.flip(0) / 2).requires_grad_()
    cost = loss.critic(D, real, fake.detach(), real[:, :1, :1, :1])["cost"].mean()
    found = torch.autograd.grad(cost, list(adapter.parameters()), materialize_grads=True)
    return dict(
        enumerate([*found, *torch.autograd.grad(loss.generator(D, real, fake)["cost"].sum(), fake)])
    )


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(60))
def test_tuned_equals_plain_for_any_critic_and_loss(seed):
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    real = torch.rand(
        1 + seed % 2, choose([1, 3]), choose([27, 30]), choose([28, 33]), dtype=torch.float64
    )
    critic, loss = RandomCritic(choose, real.shape[1]).double(), LOSSES[seed % len(LOSSES)]
    plain = gradients(critic, loss, real, None)
    for layout in "channels last", "stock":
        assert gap(plain, gradients(critic, loss, real, layout)) < 1e-10


@pytest.mark.parametrize(
    "recipe",
    [
        *(f"loss={name}" for name in loss_files()),
        *(
            "experiment=paper",
            "model.conditional=true",
            "model=photo",
            "model.critic.norm=spectral",
        ),
        "model=resnet model.critic.filters=8 model.generator.filters=8",
        net("critic", "Dropping"),
    ],
)
def test_whole_runs_agree_on_both_paths(recipe):
    words = (*recipe.split(), "precision=fp64")
    assert gap(gradients_of(*words, "loss.tuned=false"), gradients_of(*words)) < 1e-10


def test_a_users_critic_gets_every_quick_way_that_is_safe():
    viewing, mixing, dropping = (
        probed(net("critic", n)).probe for n in ("Critic", "Mixing", "Dropping")
    )
    assert viewing.channels_last and viewing.one_pass
    assert dropping.channels_last and not (mixing.one_pass or dropping.one_pass)
    assert not probed(net("critic", "RandomSlope")).probe.channels_last


def test_instance_norm_before_a_convolution_on_one_sample():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 20, 3), nn.InstanceNorm2d(20), nn.Conv2d(20, 20, 3), nn.Tanh()
    critic = nn.Sequential(*layers, nn.Flatten(), nn.Linear(320, 1)).double()
    given = critic, losses.GradientPenalty(1), torch.rand(1, 3, 8, 8).double()
    for layout in "channels last", "stock":
        assert gap(gradients(*given, None), gradients(*given, layout)) < 1e-10


def test_a_critic_that_recomputes_its_layers_takes_the_plain_path(train):
    log = (train(net("critic", "Recomputing")) / "train.log").read_text()
    assert "Penalty path: plain, since the critic does not work" in log


class Convolutions(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += "convolution" in func.name()
        return func(*args, **(kwargs or {}))


def test_a_residual_critic_takes_fewer_convolutions():
    real, counts = torch.rand(2, 3, 32, 32, device="meta"), []
    for layout in None, "channels last":
        with Convolutions() as seen:
            gradients(residual.Critic(3).to("meta"), losses.GradientPenalty(1), real, layout)
        counts.append(seen.count)
    assert counts[1] < counts[0]


def test_the_log_says_which_path(train):
    assert "Penalty path: tuned" in (train(net("critic", "Critic")) / "train.log").read_text()
    log = (train("loss.tuned=false", folder="b") / "train.log").read_text()
    assert "Penalty path: plain, since loss.tuned is false" in log
