"""The same experiment in every mode: python -m benchmarks.same_experiment [KEY=VALUE ...]

Plots 200 iterations at batch 512 on 1 and 3 devices, with and without exact mode, and then checks
that exact mode's weights are still equal, bit for bit, after 1,000 iterations.
"""

import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import wgan
from wgan.system import state_dicts

PLOT = Path(__file__).parent.parent / "docs" / "images" / "same_experiment.png"
QUIET = ["log.evaluate_every=0", "log.sample_every=0", *sys.argv[1:]]
LAYOUTS = (("single", 1), ("dp", 1), ("ddp", 1), ("dp", 3), ("ddp", 3))


def train(*overrides: str) -> tuple[dict[int, float], dict[str, torch.Tensor]]:
    """The critic's cost at each logged iteration, and the tensors of the last checkpoint."""
    with tempfile.TemporaryDirectory() as folder:
        wgan.train(*overrides, f"hydra.run.dir={folder}")
        curve = EventAccumulator(folder, {"scalars": 0}).Reload().Scalars("cost/D")
        saved = torch.load(Path(folder, "checkpoints", "last.pt"))
    return {event.step: event.value for event in curve}, dict(state_dicts.tensors(saved))


def plot_large_batch() -> None:
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), sharey=True, layout="constrained")
    large = ["train.batch_size=512", "train.iterations=200", "log.every=1", *QUIET]
    exact = ["parallel.exact=true", "parallel.micro_batch=64"]
    for axis, title, style in zip(axes, ("plain", "exact mode"), ([], exact), strict=True):
        for i, (mode, devices) in enumerate(LAYOUTS):
            layout = [f"parallel={mode}", f"parallel.devices={devices}"]
            costs = train(*large, *style, *layout)[0]
            print(f"{title}, {mode} on {devices}: D cost {costs[200]:.6f}", flush=True)
            width = 5 - i if style else 1  # so that curves which coincide can all be seen
            axis.plot(list(costs), list(costs.values()), label=f"{mode} on {devices}", lw=width)
        axis.set(title=title, xlabel="iteration")
        axis.legend()
    axes[0].set_ylabel("D cost")
    figure.savefig(PLOT, dpi=90)


def compare_long_runs() -> None:
    runs = []
    for mode, devices in ("single", 1), ("dp", 2), ("ddp", 3):
        layout = [f"parallel={mode}", f"parallel.devices={devices}", "parallel.exact=true"]
        runs.append(train("train.iterations=1000", "train.batch_size=64", *layout, *QUIET)[1])
        equal = sum(torch.equal(tensor, runs[0][name]) for name, tensor in runs[-1].items())
        print(f"1,000 iterations, {mode} on {devices}: {equal} of {len(runs[0])} tensors equal")


if __name__ == "__main__":
    plot_large_batch()
    compare_long_runs()
