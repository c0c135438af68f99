import pytest
import torch

from tests.harness import gan_of
from wgan.networks.layers import Modes


def modes_of(model, precision="fp64"):
    generator = gan_of(f"model={model}", f"precision={precision}").networks.generator
    (modes,) = (layer for layer in generator.modules() if isinstance(layer, Modes))
    return modes


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def closeness(modes, z):
    return z @ modes.directions.T / modes.directions.norm(dim=1)


@pytest.mark.parametrize(
    ("model", "relative_length", "sharpness"),
    [("wide", 0.3, 8), ("deep", 0.5, 8), ("fast", 1.5, 8)],
)
def test_each_generator_keeps_the_code_that_its_saved_runs_have(model, relative_length, sharpness):
    """A checkpoint holds neither number, so changing one would change its samples."""
    modes, z = modes_of(model), normal(20, 14)
    code = relative_length * 14**0.5 * (sharpness * closeness(modes, z)).softmax(1)
    torch.testing.assert_close(modes(z), torch.cat([z, code], 1))


@pytest.mark.parametrize(("training", "slope"), [(True, 3), (False, 48)])
def test_the_steep_code_has_a_gentle_gradient_in_training_alone(training, slope):
    modes, z = modes_of("sharp").train(training), normal(200, 14).requires_grad_()
    with torch.no_grad():
        modes.offsets.copy_(0.1 * normal(32))

    def output(sharpness):
        code = (sharpness * (closeness(modes, z) + 2 * modes.offsets)).softmax(1)
        return torch.cat([z, 0.3 * 14**0.5 * code], 1)

    def gradients(result):
        return torch.autograd.grad(result, (z, modes.directions, modes.offsets), normal(200, 46))

    torch.testing.assert_close(modes(z), output(48))
    torch.testing.assert_close(gradients(modes(z)), gradients(output(slope)))


def test_the_steep_code_holds_no_subnormal_number():
    code = modes_of("sharp", "fp32")(normal(200, 14).float())[:, 14:]
    assert code[code > 0].min() >= torch.finfo(torch.float32).tiny
