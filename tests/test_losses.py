import math
from itertools import pairwise

import pytest
import torch
from torch import nn

from benchmarks.textbook import Textbook
from examples.hinge import Hinge
from tests.harness import config_of, gan_of, gap, gradients_of, own_loss, subset
from wgan import losses
from wgan.core.objective import BoundCritic, Networks
from wgan.networks.adapter import Adapter
from wgan.networks.layers import FlattenPixels, ScaledTranspose, UnflattenPixels

# With the critic below, real images score 1 and fakes -2 times the slope's share of 3.
REAL, FAKE = torch.full((5, 3, 2, 2), 12**-0.5 / 3), torch.full((5, 3, 2, 2), -2 * 12**-0.5 / 3)


def terms_for(loss, slope, tuned=True):
    """Both costs' terms under a linear critic whose gradient has that norm."""
    critic = nn.Sequential(nn.Flatten(), nn.Linear(12, 1, bias=False))
    nn.init.constant_(critic[1].weight, slope * 12**-0.5)
    adapter = Adapter(critic, (3, 2, 2), (), shipped=False)
    networks = Networks(adapter, adapter, loss)
    if tuned:
        networks.tune(channels_last=True, one_pass=True, generator_shortcut=False)
    D = BoundCritic(networks, None)
    return critic, loss.critic(D, REAL, FAKE, torch.rand(5, 1, 1, 1)), loss.generator(D, REAL, FAKE)


def softplus(x):
    return math.log(1 + math.exp(x))


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize(
    ("loss", "slope", "critic", "generator"),
    [
        (losses.GradientPenalty(10), 3, {"gradient_norm": 3, "penalty": 4, "cost": 40 - 3}, 2),
        (losses.GradientPenalty(10), 0.5, {"penalty": 0.25, "wasserstein": 0.5, "cost": 2}, 1 / 3),
        (losses.LipschitzPenalty(10), 3, {"penalty": 4, "cost": 40 - 3}, 2),
        (losses.LipschitzPenalty(10), 0.5, {"penalty": 0, "cost": -0.5}, 1 / 3),
        (losses.R1(10), 3, {"penalty": 9, "cost": softplus(-1) + softplus(-2) + 45}, softplus(2)),
        (losses.R3GAN(10), 3, {"penalty": 18, "cost": softplus(-3) + 90}, softplus(3)),
        (losses.WeightClipping(1), 3, {"wasserstein": 3, "cost": -3}, 2),
        (Hinge(10), 0.75, {"hinge": 0.75 + 0.5, "cost": 1.25 + 5.625}, 0.5),
    ],
)
def test_known_answers(loss, slope, critic, generator, tuned):
    _, of_critic, of_generator = terms_for(loss, slope, tuned)
    for name, expected in critic.items():
        assert of_critic[name].tolist() == pytest.approx([expected] * 5, abs=1e-4), name
    assert of_generator["cost"].tolist() == pytest.approx([generator] * 5, abs=1e-4)


@pytest.mark.parametrize("tuned", [False, True])
def test_a_zero_input_gradient_gives_finite_gradients(tuned):
    critic, terms, _ = terms_for(losses.GradientPenalty(10), 0, tuned)
    terms["cost"].mean().backward()
    assert terms["penalty"].tolist() == [1.0] * 5
    assert all(w.grad.isfinite().all() for w in critic.parameters())


@pytest.mark.parametrize("tuned", [False, True])
def test_the_inner_gradient_touches_no_grad(tuned):
    critic, _, _ = terms_for(losses.GradientPenalty(10), 1, tuned)
    assert all(weight.grad is None for weight in critic.parameters())


def test_a_users_loss_trains_the_convolutions_as_ours_does():
    ours = gradients_of("precision=fp64", "loss=lp")
    assert gap(ours, gradients_of("precision=fp64", own_loss("OneSided"))) < 1e-10
    assert ours["the gradient of critic.0.weight"].any()


def as_stock(network, what):
    """Each weight's data or grad. Stock layers flatten C×H×W, not H×W×C, and have no pace."""
    layers = [layer for layer in network.modules() if not any(layer.children())]
    tensors = {weight: getattr(weight, what) for weight in network.parameters()}
    for layer in layers:
        if isinstance(layer, ScaledTranspose):
            factor = layer.lr_multiplier if what == "data" else 1 / layer.lr_multiplier
            tensors[layer.weight] = factor * tensors[layer.weight]
    for layer, after in pairwise(layers):
        if isinstance(layer, FlattenPixels):
            channels = [m for m in layers if isinstance(m, nn.Conv2d)][-1].out_channels
            tensors[after.weight] = tensors[after.weight].unflatten(1, (-1, channels)).mT.flatten(1)
        if isinstance(layer, UnflattenPixels):
            for w in [m for m in layers if isinstance(m, nn.Linear)][-1].parameters():
                tensors[w] = (
                    tensors[w]
                    .unflatten(0, (math.prod(layer.size), -1))
                    .transpose(0, 1)
                    .flatten(0, 1)
                )
    return tensors.values()


@pytest.mark.parametrize("recipe", [(), ("experiment=paper",)])
def test_gradients_are_those_of_the_textbook_loop(recipe):
    """Which also shows that the benchmark's two sides do the same work."""
    overrides = (*recipe, "precision=fp64", "train.batch_size=3")
    gan = gan_of(*overrides)
    textbook = Textbook(config_of(*overrides), subset(), torch.device("cpu"))
    drawn = gan.sampler.for_critic(0, 0)
    images, z, eps = drawn[:3]
    assert len(set(eps.flatten().tolist())) == 3

    for role, batch, update in (
        ("critic", drawn, lambda: textbook.update_critic(images.double() / 255, z, eps)),
        ("generator", drawn._replace(eps=None), lambda: textbook.update_generator(z)),
    ):
        for name, player in gan.players.items():
            theirs = getattr(textbook, name).double().parameters()
            for weight, ours in zip(theirs, as_stock(player.network, "data"), strict=True):
                weight.data.copy_(ours)
        update()
        player = gan.players[role]
        player.strategy.backward(batch, player.one)
        gradients = as_stock(player.network, "grad")
        for theirs, ours in zip(getattr(textbook, role).parameters(), gradients, strict=True):
            torch.testing.assert_close(ours, theirs.grad, rtol=0, atol=1e-10)
