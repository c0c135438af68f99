"""How far the Fréchet distance moves between draws: python -m benchmarks.sampling_noise RUN...

`wgan evaluate` scores one fixed draw. This scores others too, of samples and of training images.
"""

import argparse
import sys
from pathlib import Path
from statistics import mean, stdev

import numpy as np
import torch

from benchmarks.images import trained_on
from wgan.errors import UserError
from wgan.model import open_model
from wgan.quality import Judge, Unavailable

DRAWS = 10


def summary(draws: list[dict[str, float]]) -> str:
    found = [figures["frechet_distance"] for figures in draws]
    return f"{mean(found):.2f} ± {stdev(found):.2f} ({min(found):.2f} to {max(found):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="a run on MNIST")
    runs = parser.parse_args().runs
    print(f"| run | its samples, {DRAWS} draws | training images, {DRAWS} draws |")
    print("| --- | --- | --- |")
    for run in runs:
        model = open_model(run, trust=False)
        data = trained_on(model, run)
        judge = Judge(data, model.config.log, model.config.model.conditional, torch.device("cpu"))
        fake, real = [], []
        for seed in range(DRAWS):
            chosen = np.random.default_rng(seed).permutation(len(data.images))[: len(judge.real)]
            fake.append(judge.score(model, seed))
            real.append(judge.figures(torch.from_numpy(data.images[chosen])))
        print(f"| {run} | {summary(fake)} | {summary(real)} |", flush=True)


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"Error: {error}")
    except Unavailable as cause:
        sys.exit(f"Error: quality cannot be measured: {cause}.")
