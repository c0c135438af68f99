"""`make bench`: the trainer beside the textbook loop, and its modes beside each other."""

import argparse
import platform
import re
import statistics
from pathlib import Path

import torch

from benchmarks.contender import take_turns
from benchmarks.timed_run import timed_run
from wgan.errors import UserError
from wgan.machine import usable_cores
from wgan.parallel.compiled import require_compiler

PAPER = "experiment=paper"
WIDE = f"wgan {PAPER} train.batch_size=256 threads=1"
SLICED = f"wgan {PAPER} parallel=ddp parallel.devices=2 parallel.micro_batch=25"

# In each group, the first contender is the one that the others are held against.
GROUPS = {
    "paper": {
        "paper model: textbook loop": f"textbook {PAPER}",
        "wgan": f"wgan {PAPER}",
        "wgan, bf16": f"wgan {PAPER} precision=bf16",
        "wgan, compiled": f"wgan {PAPER} compile=true",
    },
    "default": {
        "default recipe: textbook loop": "textbook",
        "wgan": "wgan",
        "wgan, compiled": "wgan compile=true",
    },
    "devices": {
        "paper model, batch 256, 1 thread each: single": WIDE,
        "ddp, 2 workers": f"{WIDE} parallel=ddp parallel.devices=2",
        "dp, 2 replicas": f"{WIDE} parallel=dp parallel.devices=2",
    },
    "exact": {
        "paper model, one slice a worker: ddp": SLICED,
        "ddp, exact": f"{SLICED} parallel.exact=true",
    },
    "batch": {
        "default, micro-batch 64: batch 64": "wgan train.batch_size=64 parallel.micro_batch=64",
        "batch 640": "wgan train.batch_size=640 parallel.micro_batch=64",
    },
}
NEED_TWO_DEVICES = ("devices", "exact")
OVERHEAD_ITERATIONS = 400  # one period of the checkpoints


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    about = cpuinfo.read_text() if cpuinfo.exists() else ""
    model = re.search(r"model name\s*: (.*)", about)
    gpus = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
    cpu = f"{usable_cores()} cores of {model[1] if model else platform.machine()}"
    cpu += " with bfloat16 instructions" if "bf16" in about else ""
    return f"{', '.join([*gpus, cpu])}; torch {torch.__version__}"


def has_compiler() -> bool:
    try:
        require_compiler(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    except UserError as error:
        print(f"The compiled step is left out: {error}\n")
        return False
    return True


def spread(values: list[float], digits: int) -> str:
    """The median, and the quartiles around it."""
    low, middle, high = statistics.quantiles(values, n=4, method="inclusive")
    return f"{middle:.{digits}f} ({low:.{digits}f}–{high:.{digits}f})"


def main() -> None:
    names = [*GROUPS, "overhead"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()

    print(f"{hardware()}. Medians of {args.rounds} interleaved rounds, with quartiles.\n")
    compiles = has_compiler()
    print("| measure | ms an iteration | speed against the first | peak MB |")
    print("| --- | --- | --- | --- |")
    for name in (name for name in GROUPS if name in args.only):
        if name in NEED_TWO_DEVICES and torch.cuda.device_count() == 1:
            print(f"| {name}: not measured, since it takes two GPUs | | | |")
            continue
        group = {
            k: words for k, words in GROUPS[name].items() if compiles or "compile" not in words
        }
        results = take_turns(list(group.values()), args.rounds)
        for label, result in zip(group, results, strict=True):
            ratios = [a / b for a, b in zip(results[0].seconds, result.seconds, strict=True)]
            title, ratio = (
                (f"**{label}**", "") if result is results[0] else (label, spread(ratios, 3))
            )
            times = spread([1000 * seconds for seconds in result.seconds], 1)
            print(f"| {title} | {times} | {ratio} | {result.peak_bytes / 1e6:.0f} |", flush=True)
    if "overhead" in args.only:
        run = timed_run([f"train.iterations={OVERHEAD_ITERATIONS}", "log.evaluate_every=0"])
        print(
            f"\nLogging, samples and checkpoints: {1 - run.stepping / run.seconds:.1%} of a "
            f"default run of {OVERHEAD_ITERATIONS} iterations."
        )


if __name__ == "__main__":
    main()
