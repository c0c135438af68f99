"""`data=folder`: images in a folder or a .zip, with classes from subfolders or dataset.json."""

import json
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from wgan import UserError
from wgan.config.schema import DataConfig
from wgan.data.decode import FIRST_SUFFIXES, SUFFIXES, decode, too_large
from wgan.data.other_formats import refuse_other_format
from wgan.data.source import Item, Source, stamp
from wgan.data.tiff import MAX_PIXELS

# What archivers, NAS boxes and Windows leave in a folder. Names with a leading dot are skipped too.
LITTER = {
    *("__macosx", "__pycache__", "@eadir", "@recycle", "#recycle", "#snapshot", "$recycle.bin"),
    *("system volume information", "lost+found", "thumbs.db", "desktop.ini"),
}
# These are skipped silently. Any other skipped file gets a warning, since it may be a picture.
TEXTS = {".txt", ".md", ".json", ".jsonl", ".csv", ".tsv", ".xml", ".xmp", ".yaml", ".html", ".py"}
Name = tuple[str, ...]  # the parts of a path below the root
File = Path | zipfile.Path


@contextmanager
def opened(config: DataConfig, reader: int) -> Iterator[Source]:
    root = Path(str(config.root)).resolve()
    if root.is_dir():
        files: dict[Name, File] = {_name(p.relative_to(root).parts): p for p in _walk(root, ())}
        yield _source(root, files, reader, config.channels)
        return
    if root.is_file():
        refuse_other_format(root, b"")
    if not (root.is_file() and zipfile.is_zipfile(root)):
        raise UserError(
            f"data.root: {root} is not a folder or a whole .zip. Give one that holds your "
            "images. For a .npy or .npz, use data=array."
        )
    with _open_zip(root) as archive:
        yield _source(root, _members(archive), reader, config.channels)


def _source(root: Path, files: dict[Name, File], reader: int, requested: int | None) -> Source:
    files, suffixes = dict(sorted(files.items())), SUFFIXES if reader > 1 else FIRST_SUFFIXES
    images = {name: file for name, file in files.items() if _suffix(name) in suffixes}
    others = [f for name, f in files.items() if name not in images and _suffix(name) not in TEXTS]
    notes = []
    if others:
        notes.append(
            f"WARNING: {len(others)} files in other formats are left out, such as {others[0]}."
        )
    if not images:
        formats = "PNG, JPEG, WebP, AVIF, GIF, BMP, TIFF, TGA or PNM"
        raise UserError(" ".join([f"data.root: no {formats} files in or below {root}.", *notes]))
    listed = files.get(("dataset.json",)) if reader > 1 else None
    labels = _listed_labels(listed) if listed else None
    if labels is None:
        labels = {name: name[0] for name in images if len(name) > 1}

    def items() -> Iterator[Item]:
        if huge := "".join(f"\n  {file}" for file in images.values() if too_large(file)):
            raise UserError(
                f"these have more than {MAX_PIXELS:,} pixels, the limit:{huge}\n"
                "Shrink or remove them."
            )
        for name, file in images.items():
            yield Item(str(file), partial(decode, file, reader, requested), labels.get(name))

    on_disk = [*images.values(), listed] if root.is_dir() else [root]
    stamps = [stamp(path) for path in on_disk if isinstance(path, Path)]
    return Source(f"folder {root}", str(root), stamps, items, reads_files=True, notes=notes)


def _name(parts: Name) -> Name:
    """Normalise accents, which macOS stores as two characters and other systems as one."""
    return tuple(unicodedata.normalize("NFC", part) for part in parts)


def _suffix(name: Name) -> str:
    return PurePosixPath(name[-1]).suffix.lower()


def _is_litter(part: str) -> bool:
    return part.startswith(".") or part.lower() in LITTER


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link back up the tree, whose files are listed already
        return
    for path in folder.iterdir():
        if _is_litter(path.name):
            continue
        if not path.is_dir():
            yield path
        elif not (path / ".hydra").is_dir():  # a run's own sample grids are no training data
            yield from _walk(path, (*above, real))


def _open_zip(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except Exception as error:  # on a damaged file, zipfile raises many kinds
        raise UserError(f"data.root: {path} is damaged ({error}). Copy or zip it again.") from None


def _members(archive: zipfile.ZipFile) -> dict[Name, File]:
    names = {
        entry.filename: _posix(entry.filename) for entry in archive.infolist() if not entry.is_dir()
    }
    names = {member: name for member, name in names.items() if not any(map(_is_litter, name))}
    paths = [_posix(member) for member in archive.namelist()]
    runs = {path[: path.index(".hydra")] for path in paths if ".hydra" in path}
    names = {
        m: name for m, name in names.items() if not any(name[: len(run)] == run for run in runs)
    }
    # Zipping a folder puts that folder at the top, so strip it.
    while len({name[0] for name in names.values()}) == 1 and min(map(len, names.values())) > 1:
        names = {member: name[1:] for member, name in names.items()}
    top = zipfile.Path(archive)
    return {name: top / member for member, name in names.items()}


def _posix(path: str) -> Name:
    return _name(PurePosixPath(path.replace("\\", "/")).parts)


def _listed_labels(file: File) -> dict[Name, Any] | None:
    """Read StyleGAN's dataset.json, {"labels": [[PATH, CLASS], ...]}.

    Return None for other JSON.
    """
    try:
        content = json.loads(file.read_bytes())
        if not isinstance(content, dict) or "labels" not in content:
            return None
        labels = content["labels"] or []
        if isinstance(labels, list) and not all(isinstance(pair, list) for pair in labels):
            return None
        return {_posix(path): label for path, label in dict(labels).items()}
    except Exception as error:  # from json, or from zipfile for a damaged archive
        raise UserError(
            f'{file} cannot be read ({error}). It must hold {{"labels": [["a/0.png", 3], ...]}}. '
            "Repair or remove it."
        ) from None
