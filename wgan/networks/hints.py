"""Hints for a user's network or loss that fails. Each is given only if it is shown to apply."""

import inspect
import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from wgan.networks.adapter import Shape

CUDA_HINT = (
    "It names a GPU, as .cuda() does, but the trainer chooses the devices, and first tries the "
    "code on the CPU. Remove that, and give new tensors device=x.device."
)
MEAN_HINT = "Return a value for each sample, and leave the mean to the trainer."
SIZE_HINT = "data.size and data.channels set the images' shape, except for MNIST and Fashion-MNIST."
USUAL_SIDES = 16, 28, 32, 48, 64, 96, 128, 256
MAX_VALUES = 2**23  # in the images of one attempt


class CallSpy(TorchFunctionMode):
    """Counts a pass's calls into torch, and notices whether any of them involves a GPU."""

    def __init__(self) -> None:
        super().__init__()
        self.calls, self.cuda = 0, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        places = [x.device if isinstance(x, Tensor) else x for x in (*args, *kwargs.values())]
        names = [str(place) for place in places if isinstance(place, str | torch.device)]
        self.calls += 1
        self.cuda |= func is Tensor.cuda or any(name.startswith("cuda") for name in names)
        return func(*args, **kwargs)


def required_after(function: Callable[..., Any], given: int) -> list[str]:
    """Return the parameters without a default that `given` positional arguments leave open."""
    signature = inspect.signature(function)
    try:
        bound = signature.bind_partial(*[None] * given).arguments
    except TypeError:
        return []
    return [
        name
        for name, p in signature.parameters.items()
        if name not in bound and p.default is p.empty
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def batch_size_hint(works: Callable[[int], bool], problem: str, images: Shape) -> str | None:
    """Try the numbers in an error's text as the batch size. `images` is the data's C×H×W."""
    for n in _numbers_in(problem):
        if 1 < n <= MAX_VALUES // math.prod(images) and works(n) and not works(n + 1):
            if works(2 * n):
                return f"It works on multiples of {n} samples. Set parallel.micro_batch={n}."
            return (
                f"It works on {n} samples, so its batch size is fixed, but a device gets only a "
                "part of the batch. Take the size from the input: x.shape[0]."
            )
    return None


def _numbers_in(text: str) -> list[int]:
    return sorted({int(digits) for digits in re.findall(r"\d{1,5}", text)})


@dataclass(frozen=True)
class ShapeSearch:
    """Looks for an input on which a network works, after it has failed on N×`takes`."""

    works: Callable[[Shape], bool]
    count: int  # N
    takes: Shape
    images: Shape  # the data's C×H×W
    keywords: Collection[str]  # of its class. A size that it was given cannot be the cause.
    problem: str  # the error's text, whose numbers are the likely sizes

    def batch_size(self) -> str | None:
        return batch_size_hint(lambda n: self.works((n, *self.takes)), self.problem, self.images)

    def latent_size(self) -> str | None:
        if "latent_size" in self.keywords:
            return None
        (now, *ones), numbers = self.takes, _numbers_in(self.problem)
        # If a label's code is joined to the latent, the error names the two sums.
        sizes = [*numbers, *(now + a - b for a, b in product(numbers, repeat=2))]
        for size in dict.fromkeys(sizes):
            if size > 0 and size != now and self.works((self.count, size, *ones)):
                return f"It works on latents of that length: model.latent_size={size}."
        return None

    def image_size(self) -> str | None:
        channels = [self.images[0], *(() if "channels" in self.keywords else (1, 3))]
        sides = [self.images[1:], *((n, n) for n in USUAL_SIDES if "size" not in self.keywords)]
        for (height, width), depth in product(sides, channels):
            shape = depth, height, width
            given = shape if len(self.takes) == 3 else (math.prod(shape),)
            if shape != self.images and self.works((4, *given)):
                return f"It works on images of {depth}×{height}×{width}. {SIZE_HINT}"
        return None
