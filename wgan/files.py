"""Writing files so that a crash or a full disk never leaves half of one."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from wgan.errors import UserError


def in_the_way(error: OSError) -> str | None:
    """What stands where a folder is needed, if that is the error's cause."""
    if error.errno not in (errno.ENOTDIR, errno.EEXIST) or not error.filename:
        return None
    wanted = Path(os.fsdecode(error.filename))
    for path in *reversed(wanted.parents), wanted:
        if path.is_symlink() and not path.exists():
            return f"{path} is a link to {path.readlink()}, which is not there"
        if path.exists() and not path.is_dir():
            return f"{path} is not a folder"
    return None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into a message that names it."""
    try:
        yield
    except OSError as error:
        way_out = (
            "Choose another name"
            if error.errno in (errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG)
            else "Free some space, or choose a folder that you can write to"
        )
        cause = in_the_way(error) or error.strerror or error
        raise UserError(
            f"cannot write {path}: {cause}. {way_out}. Files written earlier are intact."
        ) from None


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
