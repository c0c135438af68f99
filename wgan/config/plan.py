"""What a run trains, as settled before the first iteration. Every rank gets the same plan."""

from dataclasses import dataclass, replace
from typing import Any

from wgan.config import Config


@dataclass(frozen=True)
class ProbeResult:
    """What the probes have found out about the networks and the loss."""

    random: bool  # they draw from a global generator
    reasons: tuple[str, ...]  # why the way that the batch is split would change the result
    faults: tuple[str, ...]  # what no slices can make repeat
    batch_norm: bool
    shortcut: bool  # the critic has the same gradients under `fast.Shortcut`
    channels_last: bool  # and in that layout
    one_pass: bool  # and for real and fake images together
    unused_parameters: dict[
        str, tuple[str, ...]
    ]  # for each network, weights that few samples use or none


@dataclass(frozen=True)
class Plan:
    config: Config
    traits: ProbeResult
    sliced: bool  # the batch is cut into slices of `parallel.micro_batch`, on one device too
    notes: tuple[str, ...] = ()  # for the log

    @property
    def slice(self) -> int | None:
        return self.config.parallel.micro_batch if self.sliced else None

    @property
    def graphed(self) -> bool:
        """fp16 asks the host whether to take each step, which no graph can hold."""
        return self.config.compile and self.config.precision != "fp16"

    def replace(self, **changes: Any) -> "Plan":
        """With other values in the config."""
        return replace(self, config=self.config.replace(**changes))
