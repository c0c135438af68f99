"""The networks of each `model=`. Checkpoints do not store the fixed arguments, so keep them.

Each preset takes the data's `channels`, `size` and `classes`, and the keys of its node in
conf/model/.
"""

import math

from torch import nn

from wgan.config.schema import sides
from wgan.networks.convnets import NORMS, Conv, ConvCritic, ConvGenerator, check, check_groups
from wgan.networks.layers import Modes, SaturatingSigmoid, Size

CRITIC_NORMS = (*NORMS, "spectral")
OUTPUT_GAIN = 16


def _widths(size: Size, filters: int) -> list[int]:
    """Return the channel widths for halving the image until its shorter side is 8 or less."""
    return [filters * 2**i for i in range(max(2, math.ceil(math.log2(min(sides(size)) / 8))))]


def _photo_widths(size: Size, filters: int) -> list[int]:
    """Return the channel widths for halving the image down to about 4 pixels."""
    return [filters * min(2**i, 8) for i in range(round(math.log2(min(sides(size)) / 4)))]


def _digit_generator(
    channels: int,
    size: Size,
    latent_size: int,
    classes: int,
    norm: str,
    filters: int,
    units: int,
    modes: int,
    *,
    lr_multiplier: float,
    **code: float,
) -> ConvGenerator:
    check(norm, filters=filters, units=units, modes=modes)
    # A conditional model gets no mode code: its label does that job.
    first = Modes(latent_size, modes, **code) if modes and not classes else None
    return ConvGenerator(
        *(channels, size, latent_size, classes, norm),
        first=first,
        units=[units] * 2,
        widths=_widths(size, filters)[::-1],
        norm_maps=False,
        lr_multiplier=lr_multiplier,
        output=SaturatingSigmoid(),
    )


def SharpGenerator(
    channels: int, size: Size, latent_size: int, classes: int,
    norm: str = "group", filters: int = 16, units: int = 256, modes: int = 32,
) -> ConvGenerator:  # fmt: skip
    """The default generator.

    It draws few shapes between two digits, so interpolations are abrupt.
    """
    given = channels, size, latent_size, classes, norm, filters, units, modes
    return _digit_generator(
        *given, lr_multiplier=24, relative_length=0.3, sharpness=48, training_sharpness=3
    )


def WideGenerator(
    channels: int, size: Size, latent_size: int, classes: int,
    norm: str = "group", filters: int = 16, units: int = 256, modes: int = 32,
) -> ConvGenerator:  # fmt: skip
    given = channels, size, latent_size, classes, norm, filters, units, modes
    return _digit_generator(*given, lr_multiplier=24, relative_length=0.3)


def DeepGenerator(
    channels: int, size: Size, latent_size: int, classes: int,
    norm: str = "group", filters: int = 16, units: int = 192, modes: int = 32,
) -> ConvGenerator:  # fmt: skip
    given = channels, size, latent_size, classes, norm, filters, units, modes
    return _digit_generator(*given, lr_multiplier=1, relative_length=0.5)


def Generator(
    channels: int, size: Size, latent_size: int, classes: int,
    norm: str = "group", filters: int = 16, units: int = 128, modes: int = 32,
) -> ConvGenerator:  # fmt: skip
    """The generator of `model=fast`."""
    check(norm, filters=filters, units=units, modes=modes)
    check_groups(filters)
    return ConvGenerator(
        *(channels, size, latent_size, classes, norm),
        first=Modes(latent_size, modes, relative_length=1.5)
        if modes and not classes
        else nn.Identity(),
        units=[units],
        widths=_widths(size, filters)[::-1],
        output=nn.Sigmoid(),
    )


def PaperGenerator(
    channels: int, size: Size, latent_size: int, classes: int, norm: str = "none"
) -> ConvGenerator:
    """The MNIST generator of Gulrajani et al. (2017)."""
    check(norm)
    given = channels, size, latent_size, classes, norm
    return ConvGenerator(*given, widths=[256, 128, 64], kernel=5, output=nn.Sigmoid())


def PhotoGenerator(
    channels: int, size: Size, latent_size: int, classes: int,
    norm: str = "group", filters: int = 32,
) -> ConvGenerator:  # fmt: skip
    check(norm, filters=filters)
    check_groups(filters)
    given, widths = (channels, size, latent_size, classes, norm), _photo_widths(size, filters)
    generator = ConvGenerator(
        *given, widths=widths[::-1], residuals=2, slope=0.2, smooth=True, output=nn.Tanh()
    )
    if norm != "none":
        # Moving a factor from the last convolution to the norm before it keeps the function. That
        # thin layer then learns as many times as fast, since an optimiser's step has a fixed size.
        last_norm, _, last_convolution, _ = generator.layers[-4:]
        last_norm.get_parameter("weight").detach().mul_(OUTPUT_GAIN)
        last_convolution.get_parameter("weight").detach().div_(OUTPUT_GAIN)
    return generator


def _check_critic(norm: str, filters: int, units: int) -> None:
    check(norm, CRITIC_NORMS, filters=filters, units=units)
    check_groups(filters)


def WideCritic(
    channels: int, size: Size, classes: int, norm: str = "none", filters: int = 32, units: int = 256
) -> ConvCritic:
    """The default critic.

    Its first kernels are wide enough to see a bend or the end of a stroke.
    """
    _check_critic(norm, filters, units)
    # This padding lets the first convolution reach the last row and column.
    down, across = (3 if side % 4 == 3 else 2 for side in sides(size))
    layers, side = [Conv(filters, 8, 4, (down, across))], (min(sides(size)) + 1) // 4
    while side > 8:
        layers.append(Conv(2 * layers[-1].width))
        side //= 2
    layers.append(Conv(2 * layers[-1].width, kernel=3, stride=1, padding=0))
    given = channels, size, classes, norm
    return ConvCritic(*given, convolutions=layers, units=[units] * 2, first_norm=False)


def DeepCritic(
    channels: int, size: Size, classes: int, norm: str = "none", filters: int = 16, units: int = 192
) -> ConvCritic:
    _check_critic(norm, filters, units)
    layers = [Conv(width) for width in _widths(size, filters)]
    return ConvCritic(channels, size, classes, norm, convolutions=layers, units=[units] * 3)


def Critic(
    channels: int, size: Size, classes: int, norm: str = "none", filters: int = 16, units: int = 128
) -> ConvCritic:
    """The critic of `model=fast`."""
    _check_critic(norm, filters, units)
    layers = [Conv(width) for width in _widths(size, filters)]
    return ConvCritic(channels, size, classes, norm, convolutions=layers, units=[units], slope=0.2)


def PaperCritic(channels: int, size: Size, classes: int, norm: str = "none") -> ConvCritic:
    check(norm, CRITIC_NORMS)
    layers = [Conv(width, kernel=5, padding=2) for width in (64, 128, 256)]
    return ConvCritic(
        channels, size, classes, norm, convolutions=layers, slope=0.2, first_norm=False
    )


def PhotoCritic(
    channels: int, size: Size, classes: int, norm: str = "none", filters: int = 32, units: int = 256
) -> ConvCritic:
    _check_critic(norm, filters, units)
    layers = [Conv(width) for width in _photo_widths(size, filters)]
    return ConvCritic(channels, size, classes, norm, convolutions=layers, units=[units], slope=0.2)
