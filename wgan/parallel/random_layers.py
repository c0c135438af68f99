"""Dropout and noise that are dealt to the devices with the samples, for any network.

Under `Dealer`, a draw from torch's global generator that has a row for each sample comes from each
sample's own stream instead. Any other draw is left to torch, where the probes notice it.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from wgan.system.sample_rng import CannotDeal, SampleRng

SELU_FLOOR = 1.7580993408473766  # alpha dropout sets a value to minus this


class Dealer(TorchFunctionMode):
    """Replaces torch's random functions with draws from `rng`, for one pass in one thread."""

    def __init__(self, rng: SampleRng) -> None:
        super().__init__()
        self.rng = rng

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _DRAWS and kwargs.get("generator") is None and kwargs.get("out") is None:
            named = {key: kwargs[key] for key in kwargs.keys() - {"generator", "out"}}
            with suppress(CannotDeal):
                return _DRAWS[func](self.rng, *args, **named)
        return func(*args, **kwargs)


def _dropout(
    rng: SampleRng,
    input: Tensor,
    p: float,
    train: bool = True,
    *,
    training: bool = True,  # `torch.nn.functional` has this name for `train`
    inplace: bool = False,
    pixel_axes: Callable[[int], int] = lambda _: 0,
    alpha: bool = False,
) -> Tensor:
    """Any of torch's dropout functions.

    `pixel_axes(input.dim())` is the number of last axes that share one mask value.
    """
    if not (train and training and 0 < p < 1):
        raise CannotDeal
    first_pixel: Any = (..., *[slice(1)] * pixel_axes(input.dim()))
    draws = torch.empty_like(input.detach()[first_pixel], dtype=torch.float32)
    draws.copy_(rng.integers(draws.shape, torch.int16))
    kept = draws.ge_(round(p * 2**16) - 2**15).to(input.dtype)
    multiply = input.mul_ if inplace else input.mul
    if not alpha:
        return multiply(kept.mul_(1 / (1 - p)))
    scale = ((SELU_FLOOR**2 * p + 1) * (1 - p)) ** -0.5
    return multiply(kept * scale).add_((kept + (p - 1)) * (SELU_FLOOR * scale))


def _normal(rng: SampleRng, x: Tensor, mean: Any = 0, std: Any = 1) -> Tensor:
    if x.is_complex():
        raise CannotDeal
    return x.copy_(rng.normal(x.shape)).mul_(std).add_(mean)


def _uniform(rng: SampleRng, x: Tensor, low: float = 0, to: float = 1, **named: float) -> Tensor:
    if x.is_complex():
        raise CannotDeal
    low = named.get("from", low)
    # Without the clamp, half precision would round the highest values up to 1.
    below_1 = rng.uniform(x.shape).clamp_(max=1 - torch.finfo(x.dtype).eps / 2)
    return x.copy_(below_1.mul_(to - low).add_(low))


def _bernoulli(rng: SampleRng, x: Tensor, p: float | Tensor = 0.5) -> Tensor:
    return x.copy_(rng.uniform(x.shape).to(x.device) < p)


def _exponential(rng: SampleRng, x: Tensor, lambd: float = 1) -> Tensor:
    return x.copy_(rng.uniform(x.shape).clamp_(min=2**-25).log_().div_(-lambd))


def _new(make: Callable[..., Tensor], fill: Callable[[SampleRng, Tensor], Tensor]) -> Any:
    """Return a replacement for a function like `torch.randn`: `make` a tensor, and `fill` it."""

    def draw(rng: SampleRng, *args: Any, requires_grad: bool = False, **kwargs: Any) -> Tensor:
        return fill(rng, make(*args, **kwargs)).requires_grad_(requires_grad)

    return draw


def _new_bernoulli(rng: SampleRng, input: Tensor, p: float | None = None) -> Tensor:
    return _bernoulli(rng, torch.empty_like(input), input if p is None else p)


def _new_normal(rng: SampleRng, mean: Any, std: Any = 1, size: Any = None, **named: Any) -> Any:
    if size is not None:
        return _new(torch.empty, partial(_normal, mean=mean, std=std))(rng, size, **named)
    like = torch.broadcast_tensors(*(x for x in (mean, std) if isinstance(x, Tensor)))[0]
    with torch.no_grad():  # torch's own has no gradient either
        return _normal(rng, like.new_empty(like.shape), mean, std)


def _new_integers(rng: SampleRng, *args: Any, **named: Any) -> Tensor:
    given: list[Any] = [0, *args, *(named.pop(k) for k in ("low", "high", "size") if k in named)]
    low, high, size = given[-3:]
    if not 0 < high - low <= 2**24:  # a wider range would not be uniform
        raise CannotDeal
    x = torch.empty(size, dtype=named.pop("dtype", None) or torch.int64, **named)
    return x.copy_(rng.integers(x.shape, torch.int32).long() % (high - low) + low)


_by_channel = partial(_dropout, pixel_axes=lambda axes: axes - 2)
_DRAWS: dict[Any, Callable[..., Tensor]] = {
    **dict.fromkeys([F.dropout, torch.dropout], _dropout),
    torch.dropout_: partial(_dropout, inplace=True),
    F.dropout1d: partial(_dropout, pixel_axes=lambda _: 1),
    **dict.fromkeys([F.dropout2d, torch.feature_dropout], _by_channel),
    F.dropout3d: partial(_dropout, pixel_axes=lambda _: 3),
    **dict.fromkeys([F.alpha_dropout, torch.alpha_dropout], partial(_dropout, alpha=True)),
    **dict.fromkeys(
        [F.feature_alpha_dropout, torch.feature_alpha_dropout], partial(_by_channel, alpha=True)
    ),
    Tensor.normal_: _normal,
    Tensor.uniform_: _uniform,
    Tensor.bernoulli_: _bernoulli,
    Tensor.exponential_: _exponential,
    torch.randn: _new(torch.empty, _normal),
    torch.randn_like: _new(torch.empty_like, _normal),
    torch.rand: _new(torch.empty, _uniform),
    torch.rand_like: _new(torch.empty_like, _uniform),
    **dict.fromkeys([torch.bernoulli, Tensor.bernoulli], _new_bernoulli),
    torch.normal: _new_normal,
    torch.randint: _new_integers,
}
