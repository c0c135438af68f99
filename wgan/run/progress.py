"""A run's progress: a bar on a terminal, plain lines elsewhere, and a copy for train.log."""

import sys
from collections.abc import Callable

from tqdm import tqdm

from wgan.system import console


class Progress:
    def __init__(self, done: int, total: int) -> None:
        notebook = type(sys.stderr).__module__.startswith("ipykernel")  # it can redraw a line too
        self.bar = tqdm(
            total=total,
            initial=done,
            dynamic_ncols=True,
            smoothing=0.05,
            disable=False if notebook else None,
        )
        self.total = total
        self._backlog: list[str] = []
        self._write: Callable[[str], None] = self._backlog.append

    def copy_to(self, write: Callable[[str], None]) -> None:
        """Pass every line to `write`, starting with those logged so far."""
        self._write = write
        for line in self._backlog:
            write(line)

    def log(self, line: str) -> None:
        console.out.info(line)
        self._write(line)

    def log_costs(self, iteration: int, costs: dict[str, float], seconds_each: float) -> None:
        brief = f"D cost {costs['cost/D']:.3f}, G cost {costs['cost/G']:.3f}"
        self._write(f"ITER {iteration}: {brief}")
        if self.bar.disable:
            left = tqdm.format_interval(seconds_each * (self.total - iteration))
            console.out.info(f"ITER {iteration}: {brief} ({left} left)")
        else:
            self.bar.set_postfix_str(brief, refresh=False)
