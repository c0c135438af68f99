"""Which files of a folder are images, in what order, and of what class."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from wgan.data.decode import SUFFIXES
from wgan.errors import UserError

# Beside names that begin with a dot: what archivers, NAS boxes and Windows leave in a folder.
LITTER = {
    "__macosx",
    "__pycache__",
    "@eadir",
    "@recycle",
    "#recycle",
    "#snapshot",
    "$recycle.bin",
    "system volume information",
    "lost+found",
}
# Pictures that the user may expect to be trained on, so leaving them out is said.
UNSUPPORTED = {".gif", ".heic", ".heif", ".avif", ".jxl", ".jp2", ".ppm", ".pgm", ".svg", ".dng"}


@dataclass(frozen=True)
class Listing:
    paths: list[Path]
    classes: list[str | None]  # for each path: its subfolder of the root, if it is in one
    unsupported: list[Path]


def scan(root: Path) -> Listing:
    if not root.is_dir():
        raise UserError(f"data.root: {root} is not a folder. Give the folder of your images.")
    # macOS spells accents as two characters where others use one.
    found = sorted(
        ([unicodedata.normalize("NFC", part) for part in path.relative_to(root).parts], path)
        for path in _walk(root, ())
    )
    images = [(parts, path) for parts, path in found if path.suffix.lower() in SUFFIXES]
    unsupported = [path for _, path in found if path.suffix.lower() in UNSUPPORTED]
    if not images:
        others = f" {left_out(unsupported)}" if unsupported else ""
        raise UserError(
            f"data.root: no PNG, JPEG, WebP, BMP or TIFF files in or below {root}.{others}"
        )
    classes = [parts[0] if len(parts) > 1 else None for parts, _ in images]
    return Listing([path for _, path in images], classes, unsupported)


def left_out(paths: list[Path]) -> str:
    return f"{len(paths)} pictures in other formats are left out, such as {paths[0]}."


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link back up the tree, whose files are listed already
        return
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name.lower() in LITTER:
            continue
        if not path.is_dir():
            yield path
        elif not (path / ".hydra").is_dir():  # a run's own sample grids are no training data
            yield from _walk(path, (*above, real))
