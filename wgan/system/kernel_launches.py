"""Whether a launch on the GPU is cheap.

An eager step waits for the host, so it is quickest with the fewest operations. A CUDA graph replays
its operations without the host, so more and better kernels pay there.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_for_graph = ContextVar("for_graph", default=False)


def are_cheap() -> bool:
    return _for_graph.get()


@contextmanager
def cheap() -> Iterator[None]:
    """A scope for a CUDA graph's capture, and for its warm-up, which must use the same kernels."""
    token = _for_graph.set(True)
    try:
        yield
    finally:
        _for_graph.reset(token)
