"""Seeded data as people have it. The fixtures of earlier releases were made from these."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image


def fields(channels, count=12, size=(16, 16), seed=0):
    """N×C×H×W in [0, 1]."""
    return np.random.default_rng(seed).integers(10_001, size=(count, channels, *size)) / 10_000


def write_graded():
    np.savez("graded.npz", images=40 * fields(2) - 20, labels=np.arange(12) % 3 + 1)


def write_misread():
    """Write data that is read in another way now, and return the overrides for each."""
    bands = fields(4, size=(20, 24))
    holes, overshoot = 15 + bands[:, 0], bands[:, :3].copy()
    holes[0, 0, 0], overshoot[0, 0, 0, 0] = -9999, 1.2
    np.savez("alpha.npz", images=(255 * bands).astype(np.uint8), y=np.arange(12) % 2)
    np.save("weather.npy", bands[:, :3] * np.reshape([40, 4000, 0.02], (3, 1, 1)))
    np.save("holes.npy", holes)
    np.save("overshoot.npy", overshoot)
    Path("mixed").mkdir()
    deep = (4000 * bands[0]).astype(np.uint16)
    planes = {"photometric": "minisblack", "planarconfig": "separate"}
    tifffile.imwrite("mixed/planes.tif", deep[:3], **planes)
    tifffile.imwrite("mixed/pages.tif", deep[:2], photometric="minisblack")
    tifffile.imwrite(
        "mixed/infrared.tif", deep.transpose(1, 2, 0), photometric="rgb", extrasamples=[0]
    )
    tifffile.imwrite("mixed/floats.tif", bands[1, 0].astype(np.float32))
    Path("mixed/deep.ppm").write_bytes(b"P6 24 20 4095\n" + deep[:3].T.astype(">u2").tobytes())
    Image.fromarray((255 * bands[2]).astype(np.uint8).transpose(1, 2, 0)).save("mixed/alpha.png")
    arrays = "alpha.npz", "weather.npy", "holes.npy", "overshoot.npy"
    return [*(f"data=array data.root={name}" for name in arrays), "data=folder data.root=mixed"]
