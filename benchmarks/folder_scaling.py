"""How a folder's time and memory grow with its images: python -m benchmarks.folder_scaling"""

import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

COUNTS = (10_000, 100_000)
ONE_ITERATION = ["train.iterations=1", "log.evaluate_every=0", "data=folder"]


def fill(folder: Path, count: int) -> None:
    """64×48 JPEG files, in ten classes."""
    random = np.random.default_rng(0)
    for number in range(10):
        picture, content = random.integers(256, size=(6, 8, 3), dtype=np.uint8), io.BytesIO()
        Image.fromarray(picture).resize((64, 48)).save(content, "JPEG")
        (folder / str(number)).mkdir(parents=True)
        for i in range(count // 10):
            (folder / str(number) / f"{i}.jpg").write_bytes(content.getvalue())


def start(scratch: Path, name: str) -> str:
    """The seconds and peak memory of a whole run of one iteration."""
    where = [f"data.root={scratch / 'images'}", f"hydra.run.dir={scratch / name}"]
    begun = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "wgan", "train", *ONE_ITERATION, *where],
        env=os.environ | {"XDG_CACHE_HOME": str(scratch / "cache")},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The run failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    return f"{time.perf_counter() - begun:.1f} s, {usage.ru_maxrss * unit / 1e6:.0f} MB"


def main() -> None:
    print("| images | first start | later starts |\n| --- | --- | --- |")
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            fill(scratch / "images", count)
            print(f"| {count:,} | {start(scratch, 'first')} | {start(scratch, 'later')} |")


if __name__ == "__main__":
    main()
