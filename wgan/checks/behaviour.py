"""Finds out whether a module is random, writes buffers, mixes samples or cannot repeat itself."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from numbers import Number
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from wgan.checks import splitting
from wgan.checks.splitting import Inputs, Pass
from wgan.networks.build import copy_of
from wgan.system.seeding import generators_used, global_state, seed_globals

Snapshot = dict[tuple[str, str], Any]  # by the layer's path and the value's name in it
MODULE_INTERNALS = vars(nn.Module()).keys()
CALLS_BACKWARD = (
    "calls backward() in forward, which adds to the real weights' gradients. Take the gradient "
    "with torch.autograd.grad(output.sum(), x, create_graph=True) instead."
)
UNREPEATABLE = (
    "gives another result each time, from the same weights, buffers and seeds. Keep its state in "
    "buffers, and draw from the global generators, without the clock."
)


class AutogradSpy(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.backward = self.grad = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.backward |= func in (Tensor.backward, torch.autograd.backward)
        self.grad |= func is torch.autograd.grad
        return func(*args, **(kwargs or {}))


@dataclass
class Behaviour:
    """What `examine` has found out about one module. `ProbeResult` joins those of a run."""

    why_not_dealt: str | None = None  # set if it draws from a global generator
    dealt: bool = False  # it draws random numbers, and `Dealer` takes over all of them
    weight_only_buffers: bool = False  # it writes buffers, which depend on the weights alone
    reasons: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    refusal: str | None = None  # the fault, if any, that a new run is refused for


def examine(module: nn.Module, run: Pass, inputs: Inputs, may_avoid_slices: bool) -> Behaviour:
    """Run copies of `module`, and find out whether it needs slices and can be reproduced.

    Without `may_avoid_slices`, any draw and any written buffer is a reason for slices.
    """
    found, subject = Behaviour(), copy_of(module)
    seed_globals(0)
    state = global_state()
    with AutogradSpy() as spy:
        output = run(subject, *inputs)
    if spy.backward:
        found.refusal = CALLS_BACKWARD
        found.faults.append(CALLS_BACKWARD)
    else:
        output.sum().backward()  # so that backward hooks write their buffers too
    # The output may not show a draw yet, but the generators do.
    used = generators_used(state)
    written = _written_buffer(module, subject)
    counter, again = _repeat(module, subject, run, inputs)
    found.refusal = found.refusal or counter
    if fault := counter or (not splitting.identical(output, again) and UNREPEATABLE):
        found.faults.append(fault)
    may_avoid_slices = may_avoid_slices and not found.faults

    dealt = splitting.with_dealing(run, inputs)
    if may_avoid_slices and used == ["torch"] and splitting.can_deal(module, *dealt):
        found.dealt, (run, inputs) = True, dealt
        output = splitting.outputs_of(module, run, inputs)
    elif used:
        how = f" from {used[0]}'s generator"
        if used == ["torch"]:
            how = " that cannot be dealt by sample" if may_avoid_slices else ""
        found.why_not_dealt = f"draws random numbers{how}"
        found.reasons.append(found.why_not_dealt)
    if written and may_avoid_slices and not found.why_not_dealt:
        written = splitting.buffer_that_needs_slices(module, run, inputs)
        found.weight_only_buffers = not written
    if written:
        found.reasons.append(f"writes {written.removeprefix('network.').removeprefix('loss.')}")
    if not (fault or found.why_not_dealt) and splitting.mixes(module, run, inputs, output.detach()):
        found.reasons.append("mixes samples")
    return found


def _written_buffer(module: nn.Module, subject: nn.Module) -> str | None:
    """Return a buffer that a pass has written in `subject`, a copy of `module`."""
    before = dict(module.named_buffers())
    for name, buffer in subject.named_buffers():
        # A write counts even if the value is unchanged, as in a spectral norm that has converged.
        if name not in before or buffer._version > 1 or not torch.equal(buffer, before[name]):
            return name
    return None


def _repeat(
    module: nn.Module, subject: nn.Module, run: Pass, inputs: Inputs
) -> tuple[str | None, Tensor]:
    """Repeat the pass that `subject` has made, from the same buffers and seeds.

    Return the fault of a counter in a plain attribute, if there is one, and the output.
    """
    for name, buffer in module.named_buffers():
        subject.get_buffer(name).data = buffer.clone()
    seed_globals(0)
    before, output = plain_values(subject), run(subject, *inputs)
    return counter_fault(before, plain_values(subject)), output


def plain_values(module: nn.Module) -> Snapshot:
    """Copy the numbers and tensors that the layers hold outside their parameters and buffers."""
    buffers = set(map(id, module.buffers()))  # a plain attribute may refer to one
    return {
        (path, name): value.detach().clone() if isinstance(value, Tensor) else repr(value)
        for path, layer in module.named_modules()
        for attribute in sorted(vars(layer).keys() - MODULE_INTERNALS)
        for name, value in _leaves(attribute, vars(layer)[attribute], depth=3)
        if id(value) not in buffers
    }


def _leaves(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Yield the numbers and tensors in a value, and in its items and attributes."""
    if isinstance(value, Number | Tensor):
        yield name, value
    elif depth and not (callable(value) or isinstance(value, ModuleType)):
        items = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        for key, item in enumerate(value) if isinstance(value, list | tuple) else items.items():
            yield from _leaves(f"{name}.{key}", item, depth - 1)


def counter_fault(before: Snapshot, after: Snapshot) -> str | None:
    """Compare the `plain_values` of a module before and after it has repeated a call."""
    for (path, name), old in before.items():
        new: Any = after.get((path, name), old)
        both_tensors = isinstance(old, Tensor) and isinstance(new, Tensor)
        if not (splitting.identical(old, new) if both_tensors else old == new):
            does, first = "counts", "torch.tensor(0.0)"
            if isinstance(old, Tensor) and old.numel() > 1:
                does, first = "keeps state", "first_value"
            return (
                f"{does} in the plain attribute {name}, which the devices do not share and a "
                "checkpoint does not hold. Make it a buffer, with self.register_buffer("
                f'"{name.rpartition(".")[2]}", {first}) in __init__, and change it only '
                "`if self.training`."
            )
    return None
