"""`wgan sample`: images from a run, as a grid, an array, a folder or an animation."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NoReturn

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from wgan import UserError
from wgan.config.schema import PHOTO_CHANNELS
from wgan.model import Model
from wgan.run.pictures import grid, to_bytes, to_frame, to_image, to_png
from wgan.saved import open_model
from wgan.system import console
from wgan.system.files import replacing, writing
from wgan.system.process import configure_for_use

WAYPOINTS = 6
FRAMES_BETWEEN = 12
FRAME_MILLISECONDS = 80
# These formats hold the whole picture in memory, and a GIF all of its frames.
MAX_PIXELS = {".png": 4e9, ".gif": 4e7}
MAX_SAMPLES = 10**9
MAX_ROWS = 100  # with more classes, a grid is square, and by default has one image of each


def main(
    run: Path, trust: bool, device: str, out: Path, count: int | None, seed: int, label: str | None
) -> None:
    suffix = out.suffix.lower()
    if suffix not in (".png", ".npz", ".gif", ""):
        raise UserError(f"--out must end in .png, .npz or .gif, or in nothing for a folder: {out}")
    configure_for_use()
    model, _ = open_model(run, trust, device, "--trust")
    rows = len(model.classes) if model.classes and label is None else None
    if count is None:
        count = 10 * (rows or 10) if (rows or 0) <= MAX_ROWS else len(model.classes)
    rows = rows if (rows or 0) <= MAX_ROWS else None
    channels, height, width = model.data.shape
    pixels = height * width * (1 if channels in PHOTO_CHANNELS else channels)
    most = int(MAX_PIXELS[suffix] / pixels) if suffix in MAX_PIXELS else MAX_SAMPLES
    if count > most:
        advice = " A .npz or a folder takes more." if suffix in MAX_PIXELS else ""
        raise UserError(f"--count can be at most {most:,} for this output, not {count:,}.{advice}")
    positions = model.positions(count, label)
    if seed < 0:  # checked here, before anything is written
        raise UserError(f"--seed must be at least 0, not {seed}.")
    if suffix == ".gif":
        _write_animation(out, _walk(model, count, seed, positions, rows))
    else:
        with _progress_bar(count, "image") as bar:
            batches = _counted(model.stream(count, seed, positions), bar.update)
            if suffix == ".png":
                picture = to_image(grid(batches, count, rows))
                with replacing(out) as file:
                    picture.save(file, "PNG")
            elif suffix == ".npz":
                _write_array(out, model, batches, count, positions)
            else:
                _write_folder(out, batches, count)
    console.out.info(f"Wrote {count:,} sample{'s' * (count > 1)} to {out}")


def _progress_bar(total: int, unit: str) -> "tqdm[NoReturn]":
    return tqdm(desc="Sampling", total=total, unit=unit, delay=0.5, disable=None)


def _counted(batches: Iterator[Tensor], advance: Callable[[int], object]) -> Iterator[Tensor]:
    for batch in batches:
        yield batch
        advance(len(batch))


def _write_animation(out: Path, frames: Iterator[Image.Image]) -> None:
    drawn = []
    with _progress_bar(WAYPOINTS * FRAMES_BETWEEN, "frame") as bar:
        for frame in frames:
            drawn.append(frame)
            bar.update()
    with replacing(out) as file:
        drawn[0].save(
            file, "GIF", save_all=True, append_images=drawn[1:], duration=FRAME_MILLISECONDS, loop=0
        )


def _write_array(
    out: Path, model: Model, batches: Iterator[Tensor], count: int, positions: Tensor | None
) -> None:
    """Write what `numpy.savez` would, without holding all the images in memory."""
    channels, height, width = model.data.shape

    def begin(entry: IO[bytes], dtype: str) -> None:
        header = {"descr": dtype, "fortran_order": False, "shape": (count, height, width, channels)}
        np.lib.format.write_array_header_1_0(entry, header)

    with (
        replacing(out) as file,
        zipfile.ZipFile(file, "w") as archive,
        tempfile.TemporaryFile(dir=out.parent) as values,  # an archive takes one entry at a time
    ):
        with archive.open("images.npy", "w", force_zip64=True) as entry:
            begin(entry, "|u1")
            for batch in batches:
                entry.write(to_bytes(batch).tobytes())
                if model.data.units:
                    values.write(model.denormalize(batch).movedim(1, 3).numpy().tobytes())
        if model.data.units:
            with archive.open("values.npy", "w", force_zip64=True) as entry:
                begin(entry, np.dtype(np.float32).str)
                values.seek(0)
                shutil.copyfileobj(values, entry)
        if positions is not None:
            with archive.open("labels.npy", "w", force_zip64=True) as entry:
                np.save(entry, model.labels_of(positions).numpy())


def _write_folder(out: Path, batches: Iterator[Tensor], count: int) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists already and is not an empty folder. Choose another --out.")
    digits = max(6, len(str(count - 1)))
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
        for i, image in enumerate(image for batch in batches for image in to_bytes(batch)):
            path = out / f"{i:0{digits}d}.png"
            try:  # not `replacing`, which would wait for the disk after each image
                path.write_bytes(to_png(image))
            except BaseException:
                path.unlink(missing_ok=True)
                raise


def _walk(
    model: Model, count: int, seed: int, positions: Tensor | None, rows: int | None
) -> Iterator[Image.Image]:
    """Yield the frames of a grid in which each cell interpolates through a loop of latents."""
    stops = torch.cat(list(model.latents(WAYPOINTS * count, seed))).split(count)
    for here, there in zip(stops, stops[1:] + stops[:1], strict=True):
        for frame in range(FRAMES_BETWEEN):
            # On an arc, the latents stay standard normal; on a line they would shrink halfway.
            angle = math.pi / 2 * frame / FRAMES_BETWEEN
            latents = math.cos(angle) * here + math.sin(angle) * there
            picture = grid(
                model.draw(latents.split(model.batch_size), positions, seed), count, rows
            )
            yield to_frame(picture)
