import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from wgan.fast import Shortcut, convolution
from wgan.fast.kernels import Kernels
from wgan.fast.products import Products
from wgan.networks.layers import PooledConv, ScaledTranspose, UpsampledConv

DEEP = 64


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


def test_matrix_products_give_any_convolution_and_its_penalty(monkeypatch):
    monkeypatch.setattr(convolution, "fastest", lambda kernels, *_: Products(*kernels))
    torch.manual_seed(0)
    draw = random.Random(0)
    for _ in range(150):
        size, kernel, stride, padding = (
            tuple(draw.choices(values, k=2))
            for values in (range(8, 14), range(1, 7), range(1, 5), range(4))
        )
        kind, inputs = draw.choice([nn.Conv2d, nn.ConvTranspose2d]), draw.choice([1, 3, 8])
        extra = {} if kind is nn.Conv2d else {"output_padding": (stride[0] - 1, 0)}
        layer = kind(inputs, draw.choice([1, 5]), kernel, stride, padding, **extra).double()
        x = torch.randn(draw.choice([1, 3]), inputs, *size).double().requires_grad_()
        results = []
        for y in quickly(layer, x), layer(x):
            (slope,) = torch.autograd.grad(y.mul_(2).sin().sum(), x, create_graph=True)
            results.append((y, *with_gradients(slope, x, layer)))
        torch.testing.assert_close(*results, rtol=0, atol=1e-9)


@pytest.mark.parametrize("size", [(6, 8), (7, 8), (6, 5), (1, 1)])
def test_the_resampling_convolutions_are_their_two_stock_layers(size):
    x = torch.randn(2, 3, *size, dtype=torch.float64, requires_grad=True)
    up, down = (kind(3, 5, 3, padding=1).double() for kind in (UpsampledConv, PooledConv))
    stock = {
        up: nn.Conv2d.forward(up, F.interpolate(x, scale_factor=2)),
        down: F.avg_pool2d(nn.Conv2d.forward(down, x), 2, ceil_mode=True),
    }
    for layer, expected in stock.items():
        results = [with_gradients(y, x, layer) for y in (quickly(layer, x), expected)]
        torch.testing.assert_close(*results, rtol=0, atol=1e-11)
