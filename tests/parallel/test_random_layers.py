"""A dealt draw has the distribution of torch's own, and does not depend on the split."""

import itertools

import pytest
import torch
from torch.nn import functional as F
from torchvision.ops import stochastic_depth

from wgan.parallel.random_layers import Dealer
from wgan.system.sample_rng import SampleRng, splitmix

DRAWS = {
    "dropout": lambda x: F.dropout(x, 0.3),
    "in place": lambda x: F.dropout(x.clone(), 0.9, inplace=True),
    "flat": lambda x: torch.dropout(x.flatten(1), 0.5, train=True),
    "1d": lambda x: F.dropout1d(x.flatten(2), 0.4),
    "1d without channels": lambda x: F.dropout1d(x.flatten(1), 0.4),
    "2d": lambda x: F.dropout2d(x, 0.4),
    "3d": lambda x: F.dropout3d(x[..., None, :], 0.4),
    "3d without channels": lambda x: F.dropout3d(x, 0.4),
    "alpha": lambda x: F.alpha_dropout(x, 0.2, True),
    "feature alpha": lambda x: F.feature_alpha_dropout(x, 0.2, True),
    "stochastic depth": lambda x: stochastic_depth(x, 0.3, "row"),
    "randn_like": torch.randn_like,
    "rand_like": lambda x: torch.rand_like(x, dtype=torch.float32),
    "randn": lambda x: torch.randn(len(x), 1, 3, 2, requires_grad=True),
    "rand": lambda x: torch.rand(size=(len(x),), generator=None),
    "normal_": lambda x: x.new_empty(len(x), 5).normal_(1, std=2),
    "uniform_": lambda x: torch.empty_like(x).uniform_(-3, 1),
    "exponential_": lambda x: torch.empty_like(x).exponential_(2),
    "bernoulli": lambda x: torch.bernoulli(x / 4),
    "bernoulli_": lambda x: torch.empty_like(x, dtype=torch.bool).bernoulli_(0.2),
    "normal": lambda x: torch.normal(x, 0.5),
    "normal by size": lambda x: torch.normal(2, 3, (len(x), 3)),
    "normal by deviation": lambda x: torch.normal(mean=1.0, std=x),
    "randint": lambda x: torch.randint(-2, 5, (len(x), 3)),
    "randint from 0": lambda x: torch.randint(3, size=(len(x),)),
    "rsample": lambda x: torch.distributions.Normal(x, 2).rsample(),
}


def dealt(draw, x, keys):
    state = torch.get_rng_state()
    with Dealer(SampleRng(keys, x.dtype)):
        result = draw(x)
    assert torch.equal(state, torch.get_rng_state())
    return result


def samples(count):
    torch.manual_seed(0)
    return torch.full((count, 3, 3, 5), 2.0, dtype=torch.float64), torch.randint(2**62, (count,))


def test_the_stream_is_splitmix64():
    words = splitmix(torch.tensor([1234567]), 0, 3, torch.int64)[0].tolist()
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert [word % 2**64 for word in words] == published
    assert splitmix(torch.tensor([1234567]), 2, 1, torch.int64).item() == words[2]


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_draw_has_the_distribution_of_torchs_own(draw):
    x, keys = samples(20_000)
    ours, stock = dealt(draw, x, keys), draw(x)
    for fact in "shape", "dtype", "requires_grad":
        assert getattr(ours, fact) == getattr(stock, fact)
    assert ours.is_contiguous()
    ours, stock = (each.detach().double().reshape(len(x), -1) for each in (ours, stock))
    # The Kolmogorov-Smirnov distance, which also finds a wrong scale of the kept values.
    levels = stock[:200].flatten()[:, None] + 1e-6
    below = [(each[:, -1] <= levels[::7]).double().mean(1) for each in (ours, stock)]
    assert (below[0] - below[1]).abs().max() < 0.025
    assert ours.mean().item() == pytest.approx(stock.mean().item(), abs=0.04 * stock.std().item())
    # Values that share a draw correlate fully, and the others not at all.
    assert (ours.T.corrcoef() - stock.T.corrcoef()).abs().max() < 0.06


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_neither_the_split_nor_the_memory_format_changes_a_draw(draw):
    def twice(x):
        return torch.stack([draw(x), draw(x)], 1)

    x, keys = samples(50)
    whole = dealt(twice, x, keys)
    assert not torch.equal(whole[:, 0], whole[:, 1])
    x = x.contiguous(memory_format=torch.channels_last)
    cuts = itertools.pairwise([0, 1, 4, 21, 50])
    parts = torch.cat([dealt(twice, x[a:b], keys[a:b]) for a, b in cuts])
    torch.testing.assert_close(parts, whole, rtol=0, atol=1e-12)


def test_what_draws_nothing_or_has_its_own_generator_is_left_to_torch():
    x, keys = samples(4)
    assert dealt(lambda x: F.dropout(x, 0.5, training=False), x, keys).equal(x)
    assert not dealt(lambda x: F.dropout(x, 1.0), x, keys).any()

    def own(_):
        return torch.randn(4, 3, generator=torch.Generator().manual_seed(1))

    assert dealt(own, x, keys).equal(own(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_extreme_draws_are_finite_and_below_1(monkeypatch, dtype):
    rng = SampleRng(torch.zeros(2, dtype=torch.int64), dtype)
    ends = torch.tensor([-(2**31), 2**31 - 1], dtype=torch.int32)
    monkeypatch.setattr(rng, "integers", lambda *_: ends)
    assert rng.uniform(ends.shape).tolist() == [0, 1 - 2**-24]
    assert rng.normal(ends.shape).tolist() == pytest.approx([-5.42, 5.42], abs=0.01)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_does_not_round_a_uniform_draw_up_to_1(dtype):
    x, keys = samples(2000)
    assert dealt(lambda x: torch.rand_like(x, dtype=dtype), x, keys).max() < 1
