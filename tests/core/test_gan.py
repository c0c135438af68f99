import json

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.harness import ROOT, config_of, gan_of, gap, gradients_of, net, probed, subset, trace_of
from wgan.core.build import build_networks
from wgan.core.gan import Gan, learning_rates
from wgan.parallel.context import DistributedContext
from wgan.parallel.devices import Layout


def test_a_seed_repeats_and_another_differs():
    assert gap(trace_of("seed=0"), trace_of("seed=0")) == 0
    assert gap(trace_of("seed=0"), trace_of("seed=1")) > 0.01


@pytest.mark.parametrize(
    ("schedule", "critic", "generator"),
    [
        ("train.decay=0.5 train.settle=0", [1, 1, 0.5, 0.2, 0.02], [1, 1, 0.5, 0.2, 0.02]),
        ("train.decay=0.5 train.settle=0.4", [1, 1, 0.5, 0.4, 0.4], [1, 1, 0.5, 0.05, 5e-5]),
        ("train.decay=0 train.settle=1", [1] * 5, [1] * 5),
    ],
)
def test_the_players_step_at_the_scheduled_rates(schedule, critic, generator):
    common = ("train.iterations=100", "train.lr=1", "train.generator_lr_factor=0.1")
    gan, rates = gan_of(*common, *schedule.split()), {"critic": [], "generator": []}
    for role, player in gan.players.items():
        group = player.optimizer.param_groups[0]
        player.optimizer.step = lambda role=role, group=group: rates[role].append(group["lr"])
    for gan.iteration in 0, 50, 75, 90, 99:
        gan.step()
    assert rates["critic"] == pytest.approx(critic)
    assert rates["generator"] == pytest.approx([0.1 * rate for rate in generator])


def test_the_papers_rate_is_constant():
    assert learning_rates(config_of("experiment=paper").train, 3) == (1e-4, 1e-4)


def test_the_factor_scales_the_generators_step_alone():
    def steps(factor):
        gan = gan_of(f"train.generator_lr_factor={factor}", "precision=fp64")
        before = flat(gan.generator.weights), flat(gan.critic.weights)
        gan.step()
        return flat(gan.generator.weights) - before[0], flat(gan.critic.weights) - before[1]

    def flat(weights):
        return torch.cat([weight.detach().flatten() for weight in weights])

    (generator, critic), (slow_generator, same_critic) = steps(1), steps(0.25)
    assert generator.any() and torch.equal(critic, same_critic)
    torch.testing.assert_close(4 * slow_generator, generator, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("decay", "span", "first"), [(0.99, 0.1, 0.1), (0.99, 0.5, 0.5), (0, 0.2, 0)]
)
def test_the_average_warms_up(decay, span, first):
    gan = gan_of(f"train.average={decay}", f"train.average_span={span}")
    weight = gan.generator.weights[0]
    before = weight.detach().clone()
    gan.step()
    ema_weight = next(gan.ema.parameters())
    torch.testing.assert_close(ema_weight, first * before + (1 - first) * weight.detach())


def test_clipping_bounds_the_critic_and_uses_rmsprop():
    gan = gan_of("loss=clip", "loss.clip=0.02")
    gan.step()
    assert max(float(w.detach().abs().max()) for w in gan.critic.weights) == pytest.approx(0.02)
    assert isinstance(gan.critic.optimizer, torch.optim.RMSprop)


def test_gradient_averages_are_those_of_a_hook_on_the_output():
    """The critic's convolution has no bias, and must not gain one."""
    gan = gan_of(net("critic", "Critic"), "log.gradients=true", "precision=fp64")
    sums = []

    def watch(layer, inputs, output):
        output.register_hook(lambda gradient: sums.append(gradient.detach().sum((0, 2, 3))))

    gan.critic.network.conv.register_forward_hook(watch)
    expected = 0
    for iteration in range(2):
        sums.clear()
        gan.critic.update(gan.sampler.for_critic(iteration, 0), 1e-3)
        expected = 0.99 * expected + 0.01 * sum(sums[1:])  # the first is the penalty's inner pass
    torch.testing.assert_close(gan.gradient_averages()["critic.conv"], expected)
    assert "conv.bias" not in gan.state_dict()["critic"]
    assert not gan.critic.network.conv.bias.any()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("extra", [(), ("loss.tuned=false",), ("model.conditional=true",)])
def test_half_precision_gradients_are_close_to_float32(precision, extra):
    expected = gradients_of(*extra)
    actual = gradients_of(f"precision={precision}", *extra)
    assert gap(expected, actual) > 0
    for role in "critic", "generator":
        a, b = (torch.cat([g[k].flatten() for k in g if role in k]) for g in (expected, actual))
        assert (a - b).norm() < 0.2 * a.norm()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_trains(precision):
    gan = gan_of(f"precision={precision}", "train.iterations=40", "train.batch_size=16")
    z, real = torch.randn(50, gan.config.model.latent_size), subset().images.mean(0) / 255

    def error():
        return abs(gan.networks.generator(z).detach().mean(0).numpy() - real).mean()

    before = error()
    for _ in range(40):
        gan.step()
    assert error() < before / 2
    assert all(term.dtype == torch.float32 for term in gan.terms["critic"][0].values())


class HostWatch(TorchDispatchMode):
    """Collects CPU tensors that take part in arithmetic with the device's."""

    def __init__(self):
        super().__init__()
        self.strays = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        if len({t.device for t in tensors if t.dim()}) > 1:
            self.strays.append(func)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "overrides",
    [
        ("log.gradients=true", "model.conditional=true"),
        ("loss=clip", "model.generator.norm=batch"),
        ("experiment=paper", "parallel.micro_batch=4", "train.critic_steps=1"),
        ("parallel.exact=true",),
        ("loss=r3gan", "train.augment=[flip,color,shift]"),
    ],
)
def test_a_step_never_waits_for_the_device(overrides):
    """A meta tensor has no values, so any attempt to read one raises."""
    setup, layout = probed(*overrides), Layout((torch.device("meta"),), 1, DistributedContext())
    networks = build_networks(setup.config, subset().info)
    gan = Gan(setup.config, setup.probe, subset(), networks, layout)
    with HostWatch() as watch:
        gan.step()
    assert not watch.strays
    with pytest.raises(NotImplementedError, match="meta"):
        gan.costs()


def test_the_paper_recipe_is_the_papers():
    gan = gan_of("experiment=paper")
    assert gan.config.train.generator_lr_factor == 1
    assert sum(weight.numel() for weight in gan.networks.parameters()) == 2_584_322
    assert not any(isinstance(m, nn.GroupNorm | nn.LayerNorm) for m in gan.networks.modules())
    layer, x = gan.generator.network.layers[4], torch.randn(2, 256, 4, 4)
    eight = nn.functional.conv_transpose2d(x, layer.weight, layer.bias, 2, 2, 1)
    torch.testing.assert_close(layer(x), eight[..., :7, :7])


RELEASED = json.loads((ROOT / "tests" / "fixtures" / "released_costs.json").read_text())


@pytest.mark.parametrize("overrides", RELEASED)
def test_each_shipped_model_trains_as_in_release_0_1(overrides):
    """The costs at iteration 5. CPUs differ in the last bits of the first weights."""
    trace = trace_of(
        "precision=fp64", "train.batch_size=6", "train.iterations=5", *overrides.split()
    )
    found = {name: float(trace[f"{name} at iteration 5"]) for name in RELEASED[overrides]}
    assert found == pytest.approx(RELEASED[overrides], abs=1e-4)
