"""`make bench`: the trainer beside the textbook loop, and its modes beside each other."""

import argparse
import statistics

import torch

from benchmarks.contender import take_turns
from wgan.parallel.devices import device_name, one_device
from wgan.system.machine import versions

PAPER = "experiment=paper"
CIFAR = "experiment=paper_cifar10 train.batch_size=16"
RESIDUAL = "data=cifar10 model.critic._target_=benchmarks.residual.Critic train.optimizer=adam"
RESIDUAL += " train.batch_size=32 train.augment=[]"
WIDE = f"wgan {PAPER} train.batch_size=256 threads=1"
SLICED = f"wgan {PAPER} parallel=ddp parallel.devices=2 parallel.micro_batch=25"
USUAL = "model.generator._target_=benchmarks.usual.Generator"
USUAL += " model.critic._target_=benchmarks.usual.Critic"
NORMED = f"{USUAL} +model.generator.upsample=true +model.critic.kind=instance"
NORMED += " data=cifar10 train.augment=[]"
STYLE, DCGAN = (
    f"wgan model.generator._target_=examples.{name}.Generator "
    f"model.critic._target_=examples.{name}.Critic train.batch_size=64"
    for name in ("stylegan", "dcgan")
)

# In each group, the first contender is the baseline for the others.
GROUPS = {
    "default": {"the default: textbook loop": "textbook", "wgan": "wgan"},
    "paper": {"`experiment=paper`: textbook loop": f"textbook {PAPER}", "wgan": f"wgan {PAPER}"},
    "cifar": {
        "`experiment=paper_cifar10`, batch 16: textbook loop": f"textbook {CIFAR}",
        "wgan": f"wgan {CIFAR}",
    },
    "residual": {
        "a user's residual critic, its update: textbook loop": f"textbook-critic {RESIDUAL}",
        "wgan": f"wgan-critic {RESIDUAL}",
    },
    "usual": {
        "a user's BatchNorm and dropout: textbook loop": f"textbook {USUAL}",
        "wgan": f"wgan {USUAL}",
    },
    "normed": {
        "a user's upsampling and instance norm: textbook loop": f"textbook {NORMED}",
        "wgan": f"wgan {NORMED}",
    },
    "options": {
        "the default": "wgan",
        "`compile=true`": "wgan compile=true",
        "`precision=bf16`": "wgan precision=bf16",
    },
    "slices": {
        "`examples/stylegan.py`, batch 64: one slice": f"{STYLE} parallel.micro_batch=64",
        "four slices": STYLE,
    },
    "dcgan": {
        "`examples/dcgan.py`, batch 64: one slice": f"{DCGAN} parallel.micro_batch=64",
        "no slices": DCGAN,
    },
    "devices": {
        "`experiment=paper`, batch 256, 1 thread each: single": WIDE,
        "ddp, 2 workers": f"{WIDE} parallel=ddp parallel.devices=2",
        "dp, 2 replicas": f"{WIDE} parallel=dp parallel.devices=2",
    },
    "usual_devices": {
        "BatchNorm and dropout, 1 thread each: single": f"wgan {USUAL} threads=1",
        "ddp, 2 workers": f"wgan {USUAL} threads=1 parallel=ddp parallel.devices=2",
    },
    "exact": {
        "`experiment=paper`, one slice a worker: ddp": SLICED,
        "ddp, exact": f"{SLICED} parallel.exact=true",
    },
    "gpu": {
        "the default: textbook loop": "textbook",
        "the textbook loop as one graph": "textbook-graph",
        "wgan, `compile=false`": "wgan compile=false",
        "wgan": "wgan",
        "wgan, `cuda.tf32=true`": "wgan cuda.tf32=true",
    },
    "gpu_usual": {
        "a user's BatchNorm and dropout: textbook loop": f"textbook {USUAL}",
        "wgan, `compile=false`": f"wgan {USUAL} compile=false",
        "wgan": f"wgan {USUAL}",
        "wgan, `cuda.tf32=true`": f"wgan {USUAL} cuda.tf32=true",
    },
    "gpu_paper": {
        "`experiment=paper`: textbook loop": f"textbook {PAPER}",
        "wgan": f"wgan {PAPER}",
        "wgan, `cuda.tf32=true`": f"wgan {PAPER} cuda.tf32=true",
    },
    "gpu_cifar": {
        "`experiment=paper_cifar10`: textbook loop": "textbook experiment=paper_cifar10",
        "wgan": "wgan experiment=paper_cifar10",
        "wgan, `precision=bf16`": "wgan experiment=paper_cifar10 precision=bf16",
    },
}
NEED_TWO_DEVICES = ("devices", "usual_devices", "exact")


def spread(values: list[float], digits: int) -> str:
    """The median, and the quartiles around it."""
    low, middle, high = statistics.quantiles(values, n=4, method="inclusive")
    return f"{middle:.{digits}f} ({low:.{digits}f}–{high:.{digits}f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    args = parser.parse_args()
    device = one_device(args.device)
    gpus = torch.cuda.device_count() if device.type == "cuda" else 0

    about = versions(device_name(device))
    print(f"{about['hardware']}; torch {about['torch']}.")
    print(f"Medians of {args.rounds} interleaved rounds, with quartiles.\n")
    print("| measure | ms an iteration | speed against the first | peak MB |")
    print("| --- | --- | --- | --- |")
    for name in (name for name in GROUPS if name in args.only):
        if (name in NEED_TWO_DEVICES and gpus == 1) or (name.startswith("gpu") and not gpus):
            print(f"| {name}: not measured, since it takes more GPUs | | | |")
            continue
        group = GROUPS[name]
        results = take_turns(
            [f"{words} device={device.type}" for words in group.values()], args.rounds
        )
        for label, result in zip(group, results, strict=True):
            ratios = [a / b for a, b in zip(results[0].seconds, result.seconds, strict=True)]
            title, ratio = (
                (f"**{label}**", "") if result is results[0] else (label, spread(ratios, 2))
            )
            times = spread([1000 * seconds for seconds in result.seconds], 1)
            print(f"| {title} | {times} | {ratio} | {result.peak_bytes / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    main()
