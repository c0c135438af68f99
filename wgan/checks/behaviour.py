"""Finds out whether a module is random, writes buffers, mixes samples or cannot repeat itself."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from wgan.checks import splitting
from wgan.checks.splitting import Inputs, Pass
from wgan.networks.build import copy_of
from wgan.system.seeding import global_state, seed_globals

CALLS_BACKWARD = (
    "calls backward() in forward, which adds to the real weights' gradients. Take the gradient "
    "with torch.autograd.grad(output.sum(), x, create_graph=True) instead."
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
        found.faults.append(CALLS_BACKWARD)
    else:
        output.sum().backward()  # so that backward hooks write their buffers too
    # The output may not show a draw yet, but the generators do.
    used = [name for name, value in global_state().items() if value != state[name]]
    written = _written_buffer(module, subject)
    if fault := _why_unrepeatable(module, subject, run, inputs, output):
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


def _why_unrepeatable(
    module: nn.Module, subject: nn.Module, run: Pass, inputs: Inputs, output: Tensor
) -> str | None:
    """Repeat the pass that gave `output` in `subject`, from the same buffers and seeds."""
    for name, buffer in module.named_buffers():
        subject.get_buffer(name).data = buffer.clone()
    seed_globals(0)
    numbers, again = _plain_numbers(subject), run(subject, *inputs)
    if counters := sorted(name for name, _ in _plain_numbers(subject) - numbers):
        return f"counts in the plain attribute {counters[0]}. Keep it in a buffer."
    if not splitting.identical(output, again):
        return (
            "gives another result each time, from the same weights, buffers and seeds. Keep its "
            "state in buffers, and draw from the global generators, without the clock."
        )
    return None


def _plain_numbers(module: nn.Module) -> set[tuple[str, float]]:
    pairs = (pair for layer in module.modules() for pair in vars(layer).items())
    return {(name, value) for name, value in pairs if isinstance(value, int | float)}
