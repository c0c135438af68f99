"""Decides where the user's code gets its random numbers, and stops a run that takes others."""

from collections.abc import Iterator
from contextlib import contextmanager

from wgan import UserError
from wgan.config.findings import ProbeResult
from wgan.parallel.devices import Layout
from wgan.system.seeding import generators_used, global_state


class DrawPolicy:
    """`keyed` and `seeded` say what a batch carries: `Batch.keys` and `Batch.seeds`."""

    def __init__(self, probe: ProbeResult, layout: Layout, graphed: bool) -> None:
        self.sliced, self.devices = probe.sliced, layout.devices
        # A graph's Python code runs only at the capture, so no draw can begin later.
        self.keyed = bool(probe.dealt) if graphed else probe.uses_dealer
        # Each slice seeds the global generators. dp's threads share those, so they do without
        # seeds unless the run is known to need them.
        needs_seeds = bool(probe.why_not_dealt) or not probe.may_avoid_slices
        self.seeded = probe.sliced and not graphed and (needs_seeds or len(layout.devices) == 1)
        self.watched = probe.may_draw_later and not (graphed or self.seeded)

    @contextmanager
    def enforced(self, iteration: int) -> Iterator[None]:
        """Raise an error after an update that has drawn from a global generator without a seed."""
        before = global_state(self.devices) if self.watched else {}
        yield
        if self.watched and (used := generators_used(before, self.devices)):
            cure = (
                "Or, for a new run, draw from the first pass on and multiply by 0 until it is "
                "needed, so that the run gets slices."
            )
            if self.sliced:
                cure = "Or resume with parallel=ddp, whose devices have generators of their own."
            raise UserError(
                f"in iteration {iteration + 1}, your code began to draw from {used[0]}'s generator "
                "in a way that would differ between devices. Draw with torch, with one row for "
                "each sample as in torch.randn_like(x), and outside activation checkpointing. "
                + cure
            )
