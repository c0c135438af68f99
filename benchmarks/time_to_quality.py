"""Quality against time: python -m benchmarks.time_to_quality data.root=MNIST_FOLDER

The budget is the time of 300 textbook iterations of the paper's model. Trains the default recipe
on three seeds, and `experiment=paper` for most of the budget, and plots them.
"""

import argparse
import sys
import time
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.contender import take_turns
from benchmarks.images import require_all_of_mnist
from benchmarks.speed import hardware
from benchmarks.timed_run import timed_run
from wgan.commands.overrides import compose
from wgan.config import parse
from wgan.data import load_data
from wgan.errors import UserError

PLOT = Path(__file__).parent.parent / "docs" / "images" / "time_to_quality.png"
BUDGET_ITERATIONS = 300
PANELS = {"frechet_distance": "Fréchet distance", "confident_share": "confident share"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args, shared = parser.parse_known_args()
    config = parse(compose(shared))
    if not config.log.evaluate_every:
        raise UserError("this benchmark needs the quality figures. Leave out log.evaluate_every=0.")
    require_all_of_mnist(load_data(config.data).info, "Give data.root=MNIST_FOLDER.")
    textbook, ours = take_turns(["textbook experiment=paper", "wgan experiment=paper"], rounds=7)
    budget = BUDGET_ITERATIONS * textbook.median
    print(f"{hardware()}. The budget is {budget:.0f} s.\n")
    iterations = round(0.7 * budget / ours.median / 4)
    paper = [f"train.iterations={4 * iterations}", f"log.evaluate_every={iterations}"]
    runs = {f"default, seed {seed}": [f"seed={seed}"] for seed in args.seeds}
    runs["experiment=paper"] = ["experiment=paper", *paper]

    figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    print("| run | seconds | evaluating | Fréchet distance | confident share | rarest digit |")
    print("| --- | --- | --- | --- | --- | --- |")
    folder = Path("outputs") / time.strftime("time_to_quality_%Y-%m-%d_%H-%M-%S")
    for number, (label, overrides) in enumerate(runs.items()):
        run = timed_run([*overrides, *shared], folder / str(number))
        end = {tag.removeprefix("quality/"): c[max(c)] for tag, c in run.scalars.items()}
        against_real = [f"{end[n]:.3g} ({end[n] / end[f'{n}_real']:.3g}× real)" for n in PANELS]
        print(
            f"| {label} | {run.seconds:.0f} | {run.evaluating / run.seconds:.1%} | "
            f"{' | '.join(against_real)} | {end['rarest_share']:.1%} |",
            flush=True,
        )
        for axis, name in zip(axes, PANELS, strict=True):
            curve = run.scalars[f"quality/{name}"]
            axis.plot([run.clock[step] for step in curve], list(curve.values()), "o-", label=label)
    for axis, (name, title) in zip(axes, PANELS.items(), strict=True):
        axis.axhline(end[f"{name}_real"], color="black", linestyle="--", label="real digits")
        axis.axvline(budget, color="grey", linestyle=":", label="the budget")
        axis.set(title=title, xlabel="seconds of training", xlim=0)
    axes[0].set_yscale("log")
    axes[1].legend()
    figure.savefig(PLOT, dpi=90)


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"Error: {error}")
