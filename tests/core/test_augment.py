import pytest
import torch

from tests.harness import gan_of
from wgan.core import augment

IMAGES = torch.rand(200, 3, 16, 24, generator=torch.Generator().manual_seed(0))
DRAWS = torch.rand(200, augment.DRAWS, generator=torch.Generator().manual_seed(1))


def test_middle_draws_change_nothing():
    same = augment.augmented(IMAGES, torch.full_like(DRAWS, 0.5), ("color", "shift"), (0, 1))
    torch.testing.assert_close(same, IMAGES)


def test_shifts_are_whole_pixels_up_to_an_eighth():
    dot = torch.zeros_like(IMAGES)
    dot[..., 8, 12] = 1
    shifted = augment.augmented(dot, DRAWS, ("shift",), (-1, 1))
    _, _, rows, columns = shifted.nonzero().T
    assert set(rows.tolist()) == set(range(6, 11)) and set(columns.tolist()) == set(range(9, 16))
    assert (shifted.sum((2, 3)) == 1).all()


def test_it_can_be_differentiated_twice():
    def changed(images):
        return augment.augmented(images, DRAWS[:1].double(), ("color", "shift"), (0, 1))

    assert torch.autograd.gradgradcheck(changed, IMAGES[:1, :, :8, :8].double().requires_grad_())


@pytest.mark.parametrize("kinds", ["flip", "color,shift"])
def test_the_loss_gets_augmented_images_and_only_real_ones_are_flipped(kinds):
    def seen(kinds):
        gan, found = gan_of(f"train.augment=[{kinds}]"), []
        critic = gan.networks.loss.critic
        gan.networks.loss.critic = lambda D, *images: found.append(images) or critic(D, *images)
        gan.step()
        return found[0]

    (real, fake, eps), (plain_real, plain_fake, plain_eps) = seen(kinds), seen("")
    assert torch.equal(eps, plain_eps) and not torch.equal(real, plain_real)
    assert torch.equal(fake, plain_fake) == (kinds == "flip")
    if kinds == "flip":
        assert all(a.equal(b) or a.equal(b.flip(2)) for a, b in zip(real, plain_real, strict=True))
