"""An iteration's operations, each a launch on a GPU: python -m benchmarks.operations

They are counted on the `meta` device, where none of the CPU's own kernels is chosen.
"""

import sys
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.contender import job_and_data
from wgan.core.gan import Gan
from wgan.parallel.devices import Layout
from wgan.trainer import Trainer

NO_KERNEL = ("empty", "_unsafe_view", "_record_function", "_local_scalar_dense")


class Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not (func.is_view or any(name in func.name() for name in NO_KERNEL))
        return func(*args, **(kwargs or {}))


def operations(overrides: list[str]) -> int:
    job, data = job_and_data([*overrides, "device=cpu"])
    trainer = Trainer(job, data=data)
    meta = Layout((torch.device("meta"),), 1, trainer.context)
    gan = Gan(trainer.config, trainer.probe, data, trainer.gan.networks, meta)
    gan.step()
    with Counter() as counter:
        gan.step()
    return counter.count


if __name__ == "__main__":
    for words in [], ["parallel.exact=true"], ["experiment=paper"]:
        print(f"{' '.join(words) or 'default'}: {operations([*words, *sys.argv[1:]])}")
