"""Finds out whether a module is random, writes buffers, mixes samples or cannot repeat itself."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from wgan.networks.build import copy_of
from wgan.system.seeding import global_state, seed_globals

RANDOM = "draws random numbers"
Inputs = tuple[Tensor | None, ...]  # each with a row for each sample


Pass = Callable[..., Tensor]  # maps (module, *inputs) to a row for each sample


class AutogradSpy(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.backward = self.grad = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.backward |= func in (Tensor.backward, torch.autograd.backward)
        self.grad |= func is torch.autograd.grad
        return func(*args, **(kwargs or {}))


@dataclass
class _Behaviour:
    random: bool = False
    reasons: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def examine(module: nn.Module, run: Pass, inputs: Inputs) -> _Behaviour:
    behaviour, subject = _Behaviour(), copy_of(module)
    seed_globals(0)
    state = global_state()
    with AutogradSpy() as spy:
        output = run(subject, *inputs)
    if spy.backward:
        behaviour.faults.append(
            "calls backward() in forward, which adds to the real weights' gradients. "
            "Use torch.autograd.grad."
        )
    else:
        output.sum().backward()  # so that backward hooks write their buffers too
    if global_state() != state:  # the output may not show a draw yet
        behaviour.random = True
        behaviour.reasons.append(RANDOM)

    before = dict(module.named_buffers())
    for name, buffer in subject.named_buffers():
        # A write counts even if the value is unchanged, as in a spectral norm that has converged.
        if name not in before or buffer._version > 1 or not torch.equal(buffer, before[name]):
            behaviour.reasons.append(
                f"writes {name.removeprefix('network.').removeprefix('loss.')}"
            )
            break
    for name, buffer in before.items():
        subject.get_buffer(name).data = buffer.clone()
    seed_globals(0)
    numbers, again = _plain_numbers(subject), run(subject, *inputs)
    if counters := sorted(name for name, _ in _plain_numbers(subject) - numbers):
        behaviour.faults.append(
            f"counts in the plain attribute {counters[0]}. Keep it in a buffer."
        )
    elif not torch.allclose(output, again, 0, 0, equal_nan=True):
        behaviour.faults.append(
            "gives another result each time, from the same weights, buffers and seeds. Keep its "
            "state in buffers, and draw from the global generators, without the clock."
        )
    elif not behaviour.random and _mixes(module, run, inputs, output.detach()):
        behaviour.reasons.append("mixes samples")
    return behaviour


def _plain_numbers(module: nn.Module) -> set[tuple[str, float]]:
    pairs = (pair for layer in module.modules() for pair in vars(layer).items())
    return {(name, value) for name, value in pairs if isinstance(value, int | float)}


def _mixes(module: nn.Module, run: Pass, inputs: Inputs, output: Tensor) -> bool:
    """Whether a sample's result depends on the other samples in its pass, or on their number."""
    for kept in 0, -1:
        others = tuple(x if x is None else _changed(x, kept) for x in inputs)
        # The kept sample stays at its index in a batch of the same shape, so it rounds the same.
        if not torch.allclose(
            output[kept], outputs_of(module, run, others)[kept], 1e-6, 1e-8, True
        ):
            return True
    half = len(output) // 2
    later = tuple(x if x is None else x[half:] for x in inputs)
    return not reproduces(output[half:], module, run, later)


def _changed(x: Tensor, kept: int) -> Tensor:
    others = 0.5 - 2 * x.roll(1, 0) if x.is_floating_point() else x[kept].expand_as(x).clone()
    others[kept] = x[kept]
    return others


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
    return bool((found - expected).abs().max() <= share * (expected.abs().max() + 1e-2))
