"""The terminal and the log: a bar where there is a terminal, plain lines where there is none."""

import sys
from collections.abc import Callable

from tqdm import tqdm

from wgan.system import console


class Progress:
    def __init__(self, done: int, total: int) -> None:
        notebook = type(sys.stderr).__module__.startswith("ipykernel")  # it redraws a line too
        self.bar = tqdm(
            total=total,
            initial=done,
            dynamic_ncols=True,
            smoothing=0.05,
            disable=False if notebook else None,
        )
        self.total = total
        self.unlogged: list[str] = []
        self.log: Callable[[str], None] = self.unlogged.append

    def log_to(self, log: Callable[[str], None]) -> None:
        """From now on, beginning with what has been said so far."""
        self.log = log
        for line in self.unlogged:
            log(line)

    def say(self, line: str) -> None:
        console.out.info(line)
        self.log(line)

    def costs(self, iteration: int, costs: dict[str, float], seconds_each: float) -> None:
        brief = f"D cost {costs['cost/D']:.3f}, G cost {costs['cost/G']:.3f}"
        self.log(f"ITER {iteration}: {brief}")
        if self.bar.disable:
            left = tqdm.format_interval(seconds_each * (self.total - iteration))
            console.out.info(f"ITER {iteration}: {brief} ({left} left)")
        else:
            self.bar.set_postfix_str(brief, refresh=False)
