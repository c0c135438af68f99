import pytest
import torch

from tests.harness import gan_of
from wgan.networks.modes import Modes


@pytest.mark.parametrize(
    ("model", "loudness", "sharpness"),
    [("wide", 0.3, 8), ("deep", 0.5, 8), ("fast", 1.5, 8)],
)
def test_each_generator_keeps_the_code_that_its_saved_runs_have(model, loudness, sharpness):
    """A checkpoint holds neither number, so changing one would change its samples."""
    generator = gan_of(f"model={model}", "precision=fp64").networks.generator
    (modes,) = (layer for layer in generator.modules() if isinstance(layer, Modes))
    z = torch.randn(20, 14, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    closeness = z @ modes.directions.T / modes.directions.norm(dim=1)
    code = loudness * 14**0.5 * (sharpness * closeness).softmax(1)
    torch.testing.assert_close(modes(z), torch.cat([z, code], 1))
