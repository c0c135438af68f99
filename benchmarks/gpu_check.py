"""`make gpu-check`: everything that only a GPU can show, in one report. It needs no network."""

import argparse
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

from wgan import UserError
from wgan.parallel.devices import device_name, one_device
from wgan.run.folder import RunFolder, read_checkpoint
from wgan.system import state_dicts
from wgan.system.machine import versions

ROOT = Path(__file__).parent.parent
# Seconds for each part on a GPU, under 8 minutes in all. A CPU gets ten times as long.
LIMITS = {"single": 50, "ddp": 50, "tests": 110, "verify": 75, "resume": 50, "benchmark": 140}
SHOWN_LINES = 60


class Failed(Exception):
    pass


class Parts:
    """Each method is a part. It returns the text for the report, or raises `Failed`."""

    def __init__(self, folder: Path, device: str, short: bool) -> None:
        self.folder, self.device, self.short = folder, device, short
        self.common = [f"device={device}", "data.download=false"]
        self.common += ["experiment=smoke", "train.batch_size=8"] if short else []
        self.deadline, self.log = 0.0, folder / "output.txt"

    def single(self) -> str:
        return self._train_to_the_end("single")

    def ddp(self) -> str:
        return self._train_to_the_end("ddp")

    def tests(self) -> str:
        """Run the GPU tests, or without a GPU those of the stand-in accelerator."""
        file = "tests/test_gpu.py" if self.device == "cuda" else "tests/parallel/test_stand_in.py"
        return self._code(
            self._run(
                "pytest", "-q", "-p", "no:cacheprovider", file, *["-k", "planted"] * self.short
            )
        )

    def verify(self) -> str:
        # The batch is small, since one row runs on the CPU in float64.
        devices = ["parallel=dp", "parallel.devices=2"] if self.device == "cpu" else []
        return self._code(
            self._run("wgan", "verify", *self.common, *devices, "train.batch_size=16")
        )

    def resume(self) -> str:
        iterations = 100 if self.short else 500
        words = [
            *self.common,
            f"train.iterations={iterations}",
            "log.evaluate_every=0",
            "log.every=5",
        ]
        whole, cut = (RunFolder(self.folder / name) for name in ("whole", "interrupted"))
        self._run("wgan", "train", *words, f"hydra.run.dir={whole.path}")
        again = ["wgan", "train", *words, "resume=auto", f"hydra.run.dir={cut.path}"]
        self._run(*again, interrupt_at="ITER 5:")
        stopped = read_checkpoint(cut.last)["iteration"]
        if stopped == iterations:
            raise Failed("The run ended before it could be interrupted.")
        self._run(*again)
        a, b = (dict(state_dicts.tensors(read_checkpoint(run.last))) for run in (whole, cut))
        if different := [name for name in a if not torch.equal(a[name], b[name])]:
            raise Failed(
                f"After a resume at iteration {stopped}, these differ: {', '.join(different)}"
            )
        return (
            f"Interrupted at iteration {stopped} of {iterations}. All {len(a)} tensors are equal."
        )

    def benchmark(self) -> str:
        groups = ["gpu", "gpu_paper", "gpu_cifar"] if self.device == "cuda" else ["default"]
        groups += ["devices"] if self.device == "cuda" and torch.cuda.device_count() > 1 else []
        rounds = "2" if self.short else "5"
        return self._run(
            "benchmarks.speed", "--device", self.device, "--rounds", rounds, "--only", *groups
        )

    def _train_to_the_end(self, mode: str) -> str:
        run = RunFolder(self.folder / mode)
        output = self._run(
            "wgan", "train", *self.common, f"parallel={mode}", f"hydra.run.dir={run.path}"
        )
        summary = run.read_summary() or {}
        quality = summary["quality"]
        if summary["collapsed"] or not (self.short or quality["confident_share"] > 0.9):
            raise Failed(f"It has not learnt digits.\n\n{self._code(output)}")
        layout = next(line for line in output.splitlines() if line.startswith(f"{mode}: "))
        return (
            f"{layout}. {summary['iteration']} iterations in {summary['train_seconds']:.0f} s on "
            f"{summary['data']}. Fréchet distance {quality['frechet_distance']:.2f} (real digits: "
            f"{quality['frechet_distance_real']:.2f}), "
            f"confident share {quality['confident_share']:.3f}."
        )

    def _run(self, *words: str, interrupt_at: str | None = None) -> str:
        """Run `python -m WORDS` until the part's time is up, and return its output."""
        command, expected = [sys.executable, "-m", *words], 0
        with self.log.open("wb") as log:
            process = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=subprocess.STDOUT)
        try:
            while process.poll() is None and time.monotonic() < self.deadline:
                if interrupt_at and not expected and interrupt_at.encode() in self.log.read_bytes():
                    process.send_signal(signal.SIGINT)
                    expected = 128 + signal.SIGINT
                time.sleep(0.01)
        finally:
            status = process.poll()
            process.kill()  # its workers end with it
            process.wait()
        output = self.log.read_text(errors="replace")
        if status != expected:
            how = "ran out of time" if status is None else f"ended with status {status}"
            raise Failed(f"`python -m {shlex.join(words)}` {how}.\n\n{self._code(output)}")
        return output

    @staticmethod
    def _code(output: str) -> str:
        return "\n".join(f"    {line}" for line in output.splitlines()[-SHOWN_LINES:])


def check(parts: Parts, names: list[str], write: Callable[[str], None]) -> list[str]:
    """Run the parts, and return the names of those that failed."""
    failed = []
    for name in names:
        started = time.monotonic()
        parts.deadline = started + LIMITS[name] * (10 if parts.device == "cpu" else 1)
        try:
            result, text = "pass", getattr(parts, name)()
        except Exception as error:  # whatever it is, the other parts go on
            result, text = "FAIL", str(error) if isinstance(error, Failed) else repr(error)
            failed.append(name)
        write(f"## {name}: {result} ({time.monotonic() - started:.0f} s)\n\n{text.rstrip()}\n")
    return failed


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("make gpu-check", description=__doc__)
    parser.add_argument(
        "device", nargs="?", choices=["device=cuda", "device=cpu"], default="device=cuda"
    )
    parser.add_argument(
        "--short", action="store_true", help="train for seconds, and not to the end"
    )
    parser.add_argument("--only", nargs="+", choices=LIMITS, default=list(LIMITS))
    parser.add_argument(
        "--out", type=Path, default=Path(time.strftime("outputs/gpu_check_%Y-%m-%d_%H-%M-%S"))
    )
    args = parser.parse_args(arguments)
    try:
        device = one_device(args.device.removeprefix("device="))
    except UserError as error:
        sys.exit(f"Error: {error} `make gpu-check device=cpu` is a rehearsal.")
    folder = args.out.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    report = folder / "report.md"

    def write(text: str) -> None:
        print(text, flush=True)
        with report.open("a", encoding="utf-8") as file:
            print(text, file=file)

    about = versions(device_name(device))
    if device.type == "cuda":
        cards = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
        about |= {
            "GPUs": ", ".join(cards),
            "CUDA": torch.version.cuda,
            "cuDNN": str(torch.backends.cudnn.version()),
        }
    write("# GPU check" + (": a rehearsal on the CPU" if device.type == "cpu" else "") + "\n")
    write("".join(f"- {name}: {value}\n" for name, value in about.items() if value))
    failed = check(Parts(folder, device.type, args.short), args.only, write)
    write(f"**Failed: {', '.join(failed)}.**" if failed else "**All parts passed.**")
    print(f"\nThe report is {report}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
