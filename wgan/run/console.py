"""The terminal and train.log: a bar where there is a terminal, plain lines where there is none."""

import sys
from pathlib import Path

from tqdm import tqdm

from wgan.files import writing


class Console:
    def __init__(self, log_file: Path, done: int, total: int) -> None:
        self.log_file, self.total = log_file, total
        self.bar = tqdm(total=total, initial=done, dynamic_ncols=True, smoothing=0.05, disable=None)

    def say(self, line: str) -> None:
        self._show(line)
        self._log(line)

    def tick(self) -> None:
        self.bar.update()

    def costs(self, iteration: int, costs: dict[str, float], seconds_each: float) -> None:
        brief = f"D cost {costs['cost/D']:.3f}, G cost {costs['cost/G']:.3f}"
        self._log(f"ITER {iteration}: {brief}")
        if self.bar.disable:
            left = tqdm.format_interval(seconds_each * (self.total - iteration))
            self._show(f"ITER {iteration}: {brief} ({left} left)")
        else:
            self.bar.set_postfix_str(brief, refresh=False)

    def close(self) -> None:
        self.bar.close()

    def _show(self, line: str) -> None:
        tqdm.write(line, sys.stdout)
        sys.stdout.flush()

    def _log(self, line: str) -> None:
        with (
            writing(self.log_file),
            self.log_file.open("a", encoding="utf-8", errors="backslashreplace") as file,
        ):
            print(line, file=file)
