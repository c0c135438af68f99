import pytest
import torch
from torch import nn

from wgan.algorithm.optimizers import Muon


def change_of(gradient, memory_format=torch.contiguous_format, **options):
    weight = nn.Parameter(torch.ones_like(gradient, memory_format=memory_format))
    weight.grad = gradient.clone()
    Muon([weight], 1.0, **{"weight_decay": 0.0} | options).step()
    return 1 - weight.detach()


@pytest.mark.parametrize("shape", [(16, 40), (50, 20), (32, 32)])
def test_a_matrix_steps_along_its_singular_vectors_with_even_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape).double(), full_matrices=False)
    gradient = left * torch.logspace(0, -1.5, min(shape)).double() @ right
    inside = left.T @ change_of(1e-3 * gradient) @ right.T / max(shape) ** 0.5
    torch.testing.assert_close(inside, inside.diagonal().diag())
    assert inside.diagonal().min() > 0.6 and inside.diagonal().max() < 1.3


def test_the_memory_format_makes_no_difference():
    gradient = torch.randn(16, 4, 3, 3).double()
    torch.testing.assert_close(change_of(gradient, torch.channels_last), change_of(gradient))


def test_a_zero_gradient_leaves_only_the_weight_decay():
    change = change_of(torch.zeros(16, 16), weight_decay=0.25)
    assert (change == 0.25).all()


@pytest.mark.parametrize("shape", [(40,), (1, 40)])
def test_thin_weights_step_as_in_adam(shape):
    gradient = torch.randn(shape).double()
    torch.testing.assert_close(change_of(gradient), gradient.sign(), atol=1e-4, rtol=0)
