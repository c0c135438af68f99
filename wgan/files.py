"""Writing files so that a crash or a full disk never leaves half of one."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from wgan.errors import UserError


def in_the_way(error: OSError) -> str | None:
    """The dead link, or the file in a folder's place, that caused the error, and the way out."""
    causes = errno.ENOTDIR, errno.EEXIST, errno.ENOENT, errno.ELOOP
    if error.errno not in causes or not error.filename:
        return None
    wanted = Path(os.fsdecode(error.filename))
    for path in *reversed(wanted.parents), wanted:
        if path.is_symlink() and not path.exists():
            cause = f"{path} is a link to {path.readlink()}, which is not there"
            return f"{cause}. Restore that, or choose another path"
        if error.errno != errno.ENOENT and path.exists() and not path.is_dir():
            return f"{path} is not a folder. Move it away, or choose another name"
    return None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into a message that names it."""
    try:
        yield
    except OSError as error:
        way_out = (
            "Choose another name"
            if error.errno in (errno.EISDIR, errno.ENAMETOOLONG)
            else "Free some space, or choose a folder that you can write to"
        )
        told = in_the_way(error) or f"{error.strerror or error}. {way_out}"
        raise UserError(f"cannot write {path}: {told}. Files written earlier are intact.") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def replace(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def cache_folder() -> Path:
    """Where downloads and decoded images are kept between runs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wgan"
