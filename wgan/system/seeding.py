"""Random streams that follow from a seed, and the global random generators."""

import pickle
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch

GPUS = ("cuda", "mps")  # the kinds of device that have a generator of their own


class Stream(IntEnum):
    """What a random stream is for. Saved runs depend on these numbers, so never change one."""

    WEIGHTS = 0
    ORDER = 1
    CRITIC = 2
    GENERATOR = 3
    LAYERS = 4
    SAMPLES = 5


def rng(seed: int, stream: Stream, *position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *position)))


def seed_globals(seed: int, devices: Sequence[torch.device] = ()) -> None:
    """Seed the global generators, which layers such as dropout use.

    Each device gets its own stream.
    """
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    for i, device in enumerate(devices):
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed + i)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)


def global_state(devices: Sequence[torch.device] = ()) -> dict[str, object]:
    """Return the state of each global generator, with torch's on `devices`. Any draw changes it."""
    gpus = [torch.get_device_module(d).get_rng_state(d) for d in devices if d.type in GPUS]
    of_torch = [state.numpy().tobytes() for state in (torch.get_rng_state(), *gpus)]
    numpy = pickle.dumps(np.random.get_state())
    return {"Python": random.getstate(), "NumPy": numpy, "torch": of_torch}


def generators_used(before: dict[str, object], devices: Sequence[torch.device] = ()) -> list[str]:
    """Return which global generators have drawn since `global_state` returned `before`."""
    return [name for name, state in global_state(devices).items() if state != before[name]]


@contextmanager
def globals_restored(devices: Sequence[torch.device] = ()) -> Iterator[None]:
    """Restore the global generators afterwards, so that the caller's draws are unaffected."""
    gpus = [device for device in devices if device.type in GPUS]
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(gpus, device_type=gpus[0].type if gpus else "cuda"):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
