import itertools
import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from wgan.fast import Shortcut, winograd
from wgan.fast.kernels import Kernels
from wgan.networks.layers import ScaledTranspose

DEEP = winograd.FEWEST_CHANNELS


def quickly(layer, x):
    with Shortcut(channels_last=True):
        return layer(x)


def with_gradients(output, x, layer):
    return output, *torch.autograd.grad(output.sin().sum(), (x, *layer.parameters()))


@pytest.mark.parametrize("geometry", [(4, 2, 1), (5, 2, 2, 1)])
@pytest.mark.parametrize("shape", [(6, 1, 5, 7), (6, 3, 5, 7), (DEEP, DEEP, 7, 7)])
def test_our_transpose_is_the_stock_one(geometry, shape):
    layer = nn.ConvTranspose2d(*shape[:2], *geometry).double()
    x = torch.randn(2, shape[0], *shape[2:], dtype=torch.float64, requires_grad=True)
    outputs = quickly(layer, x), layer(x)
    results = [with_gradients(output, x, layer) for output in outputs]
    torch.testing.assert_close(*results, rtol=0, atol=1e-11)


def test_a_pace_keeps_the_function_and_multiplies_the_step():
    stock, paced = (
        nn.ConvTranspose2d(6, 3, 4, 2, 1),
        ScaledTranspose(6, 3, 4, 2, 1, lr_multiplier=24),
    )
    stock.double().load_state_dict(paced.double().state_dict() | {"weight": 24 * paced.weight})
    x = torch.randn(2, 6, 5, 5, dtype=torch.float64)
    torch.testing.assert_close(paced(x), stock(x))
    for layer, rate in (stock, 24e-3), (paced, 1e-3):
        layer(x).sin().sum().backward()
        torch.optim.Adam([layer.weight], rate, eps=1e-15).step()
    torch.testing.assert_close(paced(x), stock(x))
    torch.testing.assert_close(24 * paced.weight, stock.weight)


@pytest.mark.parametrize("shape", [(1, 6, 9, 9), (DEEP, DEEP, 7, 7), (DEEP, DEEP, 7, 8)])
def test_our_convolution_is_the_stock_one(shape):
    layer = nn.Conv2d(*shape[:2], 5, 2, 2).double()
    x = torch.randn(2, shape[0], *shape[2:], dtype=torch.float64, requires_grad=True)
    results = [with_gradients(y, x, layer) for y in (quickly(layer, x), layer(x))]
    torch.testing.assert_close(*results, rtol=0, atol=1e-11)


def test_the_image_gradient_of_any_thin_convolution_is_the_stock_one():
    torch.manual_seed(0)
    draw = random.Random(0)
    for _ in range(300):
        size, kernel, stride, padding = (
            tuple(draw.choices(values, k=2))
            for values in (range(8, 20), range(1, 9), (1, 2, 3, 4, 4, 4), range(4))
        )
        image = torch.randn(2, draw.choice([1, 1, 3, 16]), *size).double().requires_grad_()
        weight = torch.randn(5, image.shape[1], *kernel).double()
        output = F.conv2d(image, weight, None, stride, padding)
        actual = Kernels(stride, padding, size).image_gradient(output.detach(), weight)
        (expected,) = torch.autograd.grad(output, image, output)
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 1e-12), (torch.float32, 5e-5)])
def test_every_plan_gives_the_three_sums_of_a_convolution(dtype, error):
    torch.manual_seed(0)
    planned = 0
    for geometry in itertools.product(range(1, 25), range(1, 8), range(1, 4), range(4)):
        side, kernel, stride, padding = geometry
        if kernel > side + 2 * padding or not (plan := winograd.plan(*geometry, dtype)):
            continue
        planned += 1
        image = torch.randn(3, 4, side, side).double().requires_grad_()
        weight = torch.randn(5, 4, kernel, kernel).double().requires_grad_()
        output = F.conv2d(image, weight, None, stride, padding)
        expected = output, *torch.autograd.grad(output, (image, weight), output)
        x, w, y = (t.detach().to(dtype) for t in (image, weight, output))
        actual = plan.output(x, w), plan.image_gradient(y, w), plan.weight_gradient(y, x)
        for a, b in zip(actual, expected, strict=True):
            assert (a - b).norm() <= error * b.norm(), geometry
    assert planned > 100


def test_the_papers_deep_layers_get_a_plan_in_full_precision_only():
    for side, channels, points in (14, 64, 17), (7, 128, 10):
        kernels, weight = Kernels((2, 2), (2, 2), (side, side)), torch.empty(256, channels, 5, 5)
        assert len(kernels.plan(weight).of_image) == points
        assert kernels.plan(weight.bfloat16()) is None
        assert kernels.plan(weight.to("meta")) is None
