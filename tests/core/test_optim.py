import copy

import pytest
import torch
from torch import nn

from tests.harness import config_of
from wgan.core.optim import Muon, load_moments, optimizer_for


def change_of(gradient, memory_format=torch.contiguous_format, weight_decay=0.0):
    weight = nn.Parameter(torch.ones_like(gradient, memory_format=memory_format))
    weight.grad = gradient.clone()
    Muon([weight], lr=1.0, weight_decay=weight_decay).step()
    return 1 - weight.detach()


@pytest.mark.parametrize("name", ["adam", "rmsprop"])
def test_the_steps_and_the_saved_state_are_those_of_torchs_class(name):
    """Checkpoints hold that state. The last weight never has a gradient."""
    torch.manual_seed(0)
    config = config_of(f"train.optimizer={name}", "train.betas=[0.5,0.9]", "train.weight_decay=0.1")
    ours = [nn.Parameter(torch.randn(shape)) for shape in [(4, 3, 2, 2), (5,), (2,)]]
    theirs = copy.deepcopy(ours)
    ours[0].data = ours[0].data.contiguous(memory_format=torch.channels_last)
    stock = (
        torch.optim.AdamW(theirs, 0.01, config.train.betas, weight_decay=0.1)
        if name == "adam"
        else torch.optim.RMSprop(theirs, 0.01)
    )
    for _ in range(3):
        optimizer = optimizer_for(ours, config)
        load_moments(optimizer, copy.deepcopy(stock.state_dict()["state"]))
        optimizer.param_groups[0]["lr"] = 0.01
        for a, b in zip(ours[:2], theirs, strict=False):
            b.grad = torch.randn(b.shape)
            a.grad = torch.empty_like(a).copy_(b.grad)
        optimizer.step()
        stock.step()
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(optimizer.state_dict()["state"], stock.state_dict()["state"])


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


def test_matrices_step_together_as_they_do_alone():
    torch.manual_seed(0)
    gradients = [torch.randn(shape).double() for shape in [(16, 40), (50, 20), (70, 80), (90, 70)]]
    weights = [nn.Parameter(torch.ones_like(gradient)) for gradient in gradients]
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient.clone()
    Muon(weights, lr=1.0, weight_decay=0.0).step()
    torch.testing.assert_close([1 - w.detach() for w in weights], list(map(change_of, gradients)))
