"""How far the Fréchet distance moves between draws: python -m benchmarks.sampling_noise RUN...

`wgan evaluate` scores one fixed draw. This scores others too, of samples and of training images.
"""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from statistics import mean, stdev

import numpy as np
import torch
from torch import Tensor

from wgan.data import load_data
from wgan.errors import UserError
from wgan.model import open_model
from wgan.quality import Judge

DRAWS = 10


def summary(judge: Judge, draws: Iterable[Tensor]) -> str:
    found = [judge.figures(images)["frechet_distance"] for images in draws]
    return f"{mean(found):.2f} ± {stdev(found):.2f} ({min(found):.2f} to {max(found):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="a run on MNIST")
    runs = parser.parse_args().runs
    print(f"| run | its samples, {DRAWS} draws | training images, {DRAWS} draws |")
    print("| --- | --- | --- |")
    for run in runs:
        model = open_model(run, trust=False)
        data = load_data(model.config.data, model.data)
        judge = Judge(data, model.config.log, model.config.model.conditional, torch.device("cpu"))
        count = len(judge.real)
        fakes = (torch.cat(list(model.stream(count, seed, judge.labels))) for seed in range(DRAWS))
        orders = (
            np.random.default_rng(seed).permutation(len(data.images)) for seed in range(DRAWS)
        )
        fake = summary(judge, ((images * 255).round().byte() for images in fakes))
        real = summary(judge, (torch.from_numpy(data.images[order[:count]]) for order in orders))
        print(f"| {run} | {fake} | {real} |", flush=True)


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"Error: {error}")
