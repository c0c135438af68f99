"""BatchNorm from summed statistics is torch's own."""

import copy
from contextlib import nullcontext

import pytest
import torch
from torch import nn

from tests.harness import gan_of, gap, net
from wgan.parallel.batch_norm import _GlobalStatistics


@pytest.mark.parametrize("options", [{}, {"affine": False}, {"track_running_stats": False}])
@pytest.mark.parametrize("shape", [(6, 3), (2, 3, 5), (2, 3, 4, 5), (2, 3, 2, 3, 4)], ids=str)
def test_values_buffers_and_two_derivatives(shape, options):
    torch.manual_seed(0)
    kind = {4: nn.BatchNorm2d, 5: nn.BatchNorm3d}.get(len(shape), nn.BatchNorm1d)
    norm, x = kind(3, **options).double(), (5 + torch.randn(shape).double()).requires_grad_()
    for weight in norm.parameters():
        nn.init.normal_(weight)

    def run(scope):
        layer = copy.deepcopy(norm)
        with scope:
            y = layer(x)
        first = torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()], create_graph=True)
        second = torch.autograd.grad(first[0].square().sum(), [x, *layer.parameters()])
        return dict(enumerate(t.detach() for t in [y, *first, *second, *layer.buffers()]))

    assert gap(run(nullcontext()), run(_GlobalStatistics(lambda part: part))) < 1e-10


def test_a_large_mean_costs_float32_no_digits_of_the_variance():
    torch.manual_seed(0)
    with _GlobalStatistics(lambda part: part):
        y = nn.BatchNorm1d(3)(1e4 + torch.randn(500, 3))
    assert y.std(0).tolist() == pytest.approx([1] * 3, abs=0.01)


def test_one_cpu_normalises_a_large_batch_to_float32s_precision():
    """torch's channels-last kernel adds a channel's values one by one, and loses three digits."""
    gan, errors = gan_of(net("generator", "UsualGenerator"), "train.batch_size=1024"), []

    def compare(layer, inputs, output):
        exact = nn.functional.instance_norm(inputs[0].double().transpose(0, 1)[None])
        errors.append((output - exact[0].transpose(0, 1)).abs().max())

    gan.generator.network[7].register_forward_hook(compare)
    gan.critic.strategy.backward(gan.sampler.for_critic(0, 0), gan.critic.one)
    assert max(errors) < 5e-6
