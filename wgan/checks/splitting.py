"""Probes whether a module gives the same result when its batch is split."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from wgan.networks.build import copy_of
from wgan.parallel.random_layers import Dealer
from wgan.system.sample_rng import SampleRng
from wgan.system.seeding import global_state, seed_globals

Inputs = tuple[Tensor | None, ...]  # each with a row for each sample
Pass = Callable[..., Tensor]  # maps (module, *inputs) to a row for each sample


@dataclass
class DealtPass:
    """A pass whose draws are dealt. It takes the samples' keys as its first input."""

    run: Pass
    drawn: int = 0  # how far the last call has advanced each sample's stream

    def __call__(self, module: nn.Module, *inputs: Any) -> Tensor:
        rng = SampleRng(inputs[0], torch.float32)
        with Dealer(rng):
            output = self.run(module, *inputs[1:])
        self.drawn = rng.position
        return output


def with_dealing(run: Pass, inputs: Inputs) -> tuple[DealtPass, Inputs]:
    """Return the pass under `Dealer`, and its inputs with a key for each sample in front."""
    assert inputs[0] is not None
    return DealtPass(run), (torch.arange(len(inputs[0])), *inputs)


def can_deal(module: nn.Module, run: DealtPass, inputs: Inputs) -> bool:
    """Whether `Dealer` takes over every draw, whatever the size of the pass."""

    def gradients(inputs: Inputs, seed: int) -> list[Tensor] | None:
        """Return the gradients of a pass, or None if it has used a global generator."""
        subject = copy_of(module)
        seed_globals(seed)
        state = global_state()
        run(subject, *inputs).sum().backward()
        found = [weight.grad for weight in subject.parameters() if weight.grad is not None]
        return found if global_state() == state else None

    try:
        whole, drawn = gradients(inputs, 0), run.drawn
        # Activation checkpointing draws again in the backward pass, and restores the generator.
        first, second = (gradients(_later_half(inputs), seed) for seed in (0, 1))
    except Exception:  # the user's code, which did work on the first pass
        return False
    if whole is None or first is None or second is None:
        return False
    return drawn == run.drawn and all(map(identical, first, second))


def mixes(module: nn.Module, run: Pass, inputs: Inputs, output: Tensor) -> bool:
    """Whether a sample's result depends on the other samples in its pass, or on their number."""
    for kept in 0, -1:
        others = tuple(x if x is None else _changed(x, kept) for x in inputs)
        # The kept sample stays at its index in a batch of the same shape, so it rounds the same.
        if not torch.allclose(
            output[kept], outputs_of(module, run, others)[kept], 1e-6, 1e-8, True
        ):
            return True
    return not reproduces(output[len(output) // 2 :], module, run, _later_half(inputs))


def buffer_that_needs_slices(module: nn.Module, run: Pass, inputs: Inputs) -> str | None:
    """Return a buffer that depends on the batch or that counts the passes, if there is one.

    A counter needs slices because the module may later do what no probe has seen.
    """

    def after_a_pass(subject: nn.Module, inputs: Inputs) -> dict[str, Tensor]:
        run(subject, *inputs).sum().backward()
        return {name: buffer.detach().clone() for name, buffer in subject.named_buffers()}

    expected = after_a_pass(copy_of(module), inputs)
    poisoned = tuple(x if x is None else _poisoned(x) for x in inputs)
    changed, source = copy_of(module), torch.Generator().manual_seed(0)
    for weight in changed.parameters():
        weight.detach().mul_(1 + 0.1 * torch.randn(weight.shape, generator=source))
    try:
        other_batch = after_a_pass(copy_of(module), _later_half(poisoned))
        first, second = (after_a_pass(changed, inputs) for _ in range(2))
    except Exception:  # the user's code, which did work on the first pass
        return next(iter(expected))
    for name, value in expected.items():
        counts = identical(value, first[name]) and not identical(value, second[name])
        if counts or not identical(value, other_batch[name]):
            return name
    return None


def _poisoned(x: Tensor) -> Tensor:
    """Return NaN for floats, which changes any statistic, and one repeated value for integers."""
    return x * math.nan if x.is_floating_point() else x[-1].expand_as(x).clone()


def _later_half(inputs: Inputs) -> Inputs:
    return tuple(x if x is None else x[len(x) // 2 :] for x in inputs)


def _changed(x: Tensor, kept: int) -> Tensor:
    others = 0.5 - 2 * x.roll(1, 0) if x.is_floating_point() else x[kept].expand_as(x).clone()
    others[kept] = x[kept]
    return others


def identical(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and torch.allclose(a, b, 0, 0, equal_nan=True)


def outputs_of(module: nn.Module, run: Pass, inputs: Inputs) -> Tensor:
    seed_globals(0)
    return run(copy_of(module), *inputs).detach()


def reproduces(
    expected: Tensor, module: nn.Module, run: Pass, inputs: Inputs, share: float = 1e-4
) -> bool:
    try:
        found = outputs_of(module, run, inputs)
    except Exception:  # the user's code, which did work on the first pass
        return False
    tolerance = share * (expected.abs().max() + 1e-2)
    return found.shape == expected.shape and bool((found - expected).abs().max() <= tolerance)
