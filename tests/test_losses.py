from itertools import pairwise

import pytest
import torch
from torch import nn

from benchmarks.textbook import Textbook
from tests.harness import config_of, gan_of, subset
from wgan.losses import GradientPenaltyLoss
from wgan.networks import Pair
from wgan.networks.convolution import ConvTranspose
from wgan.networks.layers import FlattenPixels, UnflattenPixels


def terms_for(weight, tuned, penalty_weight=10.0):
    critic = nn.Sequential(nn.Flatten(), nn.Linear(12, 1))
    critic[1].weight.data = weight
    generator = nn.Sequential(nn.Linear(2, 12), nn.Unflatten(1, (3, 2, 2)))
    loss = GradientPenaltyLoss(Pair(generator, critic, tuned=tuned), penalty_weight)
    images = torch.randint(256, (5, 3, 2, 2), dtype=torch.uint8)
    return loss, loss(images, torch.randn(5, 2), torch.rand(5, 1, 1, 1))


@pytest.mark.parametrize("tuned", [False, True])
def test_a_linear_critic_of_norm_3_has_penalty_4(tuned):
    _, terms = terms_for(3 * nn.functional.normalize(torch.randn(1, 12)), tuned)
    torch.testing.assert_close(terms["gradient_norm"], torch.full((5,), 3.0))
    torch.testing.assert_close(terms["penalty"], torch.full((5,), 4.0))
    torch.testing.assert_close(terms["cost"], 40 - terms["wasserstein"])


@pytest.mark.parametrize("tuned", [False, True])
def test_a_zero_input_gradient_gives_finite_gradients(tuned):
    loss, terms = terms_for(torch.zeros(1, 12), tuned)
    terms["cost"].mean().backward()
    assert terms["penalty"].tolist() == [1.0] * 5
    assert all(w.grad.isfinite().all() for w in loss.networks.critic.parameters())


@pytest.mark.parametrize("tuned", [False, True])
def test_the_inner_gradient_touches_no_grad(tuned):
    loss, _ = terms_for(torch.ones(1, 12), tuned)
    assert all(weight.grad is None for weight in loss.parameters())


def as_stock(network, what):
    """Each weight's data or grad. Stock layers flatten C×H×W, not H×W×C, and have no pace."""
    layers = [layer for layer in network.modules() if not any(layer.children())]
    tensors = {weight: getattr(weight, what) for weight in network.parameters()}
    for layer in layers:
        if isinstance(layer, ConvTranspose):
            factor = layer.pace if what == "data" else 1 / layer.pace
            tensors[layer.weight] = factor * tensors[layer.weight]
    for layer, after in pairwise(layers):
        if isinstance(layer, FlattenPixels):
            channels = [m for m in layers if isinstance(m, nn.Conv2d)][-1].out_channels
            tensors[after.weight] = tensors[after.weight].unflatten(1, (-1, channels)).mT.flatten(1)
        if isinstance(layer, UnflattenPixels):
            for w in [m for m in layers if isinstance(m, nn.Linear)][-1].parameters():
                tensors[w] = (
                    tensors[w].unflatten(0, (layer.side**2, -1)).transpose(0, 1).flatten(0, 1)
                )
    return tensors.values()


@pytest.mark.parametrize("recipe", [(), ("experiment=paper",)])
def test_gradients_are_those_of_the_textbook_loop(recipe):
    """Which also shows that the benchmark's two sides do the same work."""
    overrides = (*recipe, "precision=fp64", "train.batch_size=3")
    gan = gan_of(*overrides)
    textbook = Textbook(config_of(*overrides), subset(), torch.device("cpu"))
    images, z, eps = gan.draws.for_critic(0, 0)
    assert len(set(eps.flatten().tolist())) == 3

    for role, batch, update in (
        ("critic", (images, z, eps), lambda: textbook.update_critic(images.double() / 255, z, eps)),
        ("generator", (z,), lambda: textbook.update_generator(z)),
    ):
        for name, player in gan.players.items():
            theirs = getattr(textbook, name).double().parameters()
            for weight, ours in zip(theirs, as_stock(player.network, "data"), strict=True):
                weight.data.copy_(ours)
        update()
        player = gan.players[role]
        player.mode.backward(batch, player.one)
        gradients = as_stock(player.network, "grad")
        for theirs, ours in zip(getattr(textbook, role).parameters(), gradients, strict=True):
            torch.testing.assert_close(ours, theirs.grad, rtol=0, atol=1e-10)
