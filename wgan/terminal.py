"""Lines for whoever is watching a run."""

from contextlib import suppress
from typing import TextIO

from tqdm import tqdm


def show(line: str, stream: TextIO) -> None:
    """Write it above any bar. A closed terminal or pipe must not cost the run."""
    with suppress(OSError):
        tqdm.write(line, stream)
        stream.flush()
