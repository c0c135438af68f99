"""Under the shortcut, any critic has the stock gradients."""

import copy
import random
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import wgan
from benchmarks import residual
from tests.harness import USUAL, gap, gradients_of, net, probed
from wgan import losses
from wgan.config.classes import find
from wgan.config.source import loss_files
from wgan.core.objective import BoundCritic, Networks
from wgan.fast import Shortcut
from wgan.networks.adapter import Adapter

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
        self.up = choose([nn.Identity(), nn.Identity(), nn.Upsample(scale_factor=2)])
        self.inner = choose(
            [
                nn.Conv2d(outputs, outputs, 3, padding=1),
                nn.ConvTranspose2d(outputs, outputs, 3, 1, 1),
            ]
        )
        self.first, self.second = choose(ACTIVATIONS), choose(ACTIVATIONS)
        self.pool = choose([nn.Identity(), nn.AvgPool2d(2, 1), nn.MaxPool2d(2, 1), nn.ZeroPad2d(1)])

    def forward(self, x):
        x = self.up(self.first(self.norm(self.conv(x)) + 0))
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
        networks.tune(
            channels_last=layout == "channels last", one_pass=True, generator_shortcut=False
        )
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
        " ".join(USUAL),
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


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    "norm",
    [
        nn.InstanceNorm2d(4, affine=True),
        nn.InstanceNorm2d(4, track_running_stats=True),
        nn.LayerNorm((4, 6, 5)),
        nn.LayerNorm((4, 6, 5), elementwise_affine=False),
        nn.LayerNorm(5),
    ],
    ids=str,
)
def test_the_norms_have_the_stock_gradients(norm, count):
    torch.manual_seed(0)
    for weight in norm.parameters():
        nn.init.normal_(weight)
    critic = nn.Sequential(nn.Conv2d(3, 4, 3), norm, nn.SiLU(), nn.Flatten(), nn.Linear(120, 1))
    for loss in losses.GradientPenalty(1), OfTheWeights():
        given = critic.double(), loss, torch.rand(count, 3, 8, 7).double()
        assert gap(gradients(*given, None), gradients(*given, "channels last")) < 1e-10


@pytest.mark.parametrize("seed", range(60))
def test_upsampling_and_then_convolving_has_the_stock_gradients(seed):
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    side, scale = choose([1, 3, 3, 4, 5]), choose([2, 2, 2, 2.1, 3, (2, 1)])
    mode, written = choose(["nearest"] * 4 + ["bilinear"]), choose([None] * 3 + [0, 1])
    stride, padding = choose([(1, side // 2)] * 3 + [(1, 0), (2, 1), (1, "valid")])
    conv = nn.Conv2d(2, choose([1, 3, 20]), side, stride, padding).double()
    images = torch.randn(2, 2, choose([5, 9]), 6, dtype=torch.float64, requires_grad=True)

    def run(scope):
        with scope:
            source = images + 0
            doubled = F.interpolate(source, scale_factor=scale, mode=mode)
            if written is not None:
                (source, doubled)[written].mul_(2)
            y = conv(doubled)
        found = torch.autograd.grad(y.square().sum(), [images, *conv.parameters()])
        return dict(enumerate([y.detach(), *found]))

    assert gap(run(nullcontext()), run(Shortcut(choose([True, False])))) < 1e-10


def test_upsampling_is_folded_into_the_convolution():
    layers, counts = nn.Sequential(nn.Upsample(None, 2), nn.Conv2d(20, 20, 3, 1, "same")), []
    for scope in nullcontext(), Shortcut(True):
        with FlopCounterMode(display=False) as counter, scope:
            layers(torch.zeros(1, 20, 4, 4))
        counts.append(counter.get_total_flops())
    assert counts[1] / counts[0] == pytest.approx(4 / 9)


def test_a_users_generator_gets_the_shortcut_only_if_it_agrees(train):
    assert probed(*USUAL).probe.generator_shortcut
    for name in "WritingThroughAView", "NoisyByOthers":
        assert not probed(net("generator", name)).probe.generator_shortcut
    run = train(net("generator", "Viewing"))
    assert probed(net("generator", "Viewing")).probe.generator_shortcut
    assert wgan.load(run, trust=True).sample(2).shape == (2, 1, 28, 28)


def test_a_critic_that_recomputes_its_layers_takes_the_plain_path(train):
    log = (train(net("critic", "Recomputing")) / "train.log").read_text()
    assert "slower, since the critic does not work" in log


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
