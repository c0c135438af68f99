"""Atomic writes and folder locks, so that a crash or a full disk never leaves half a file."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

from filelock import FileLock

from wgan import UserError

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
ADVICE: dict[int | None, str] = {
    **dict.fromkeys([errno.EISDIR, errno.ENAMETOOLONG], "Choose another name"),
    **dict.fromkeys(DISK_FULL, "Free some space"),
}


def obstacle(error: OSError) -> str | None:
    """If a dead link, or a file in a folder's place, caused the error, say so and what to do."""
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
        advice = ADVICE.get(error.errno, "Choose a folder that you can write to")
        cause = obstacle(error) or f"{error.strerror or error}. {advice}"
        raise UserError(
            f"cannot write {path}: {cause}. Files written earlier are intact."
        ) from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path`, or a link there, once it is complete on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.unlink(missing_ok=True)  # it may be a link, which must not be followed
            with partial.open("xb") as file:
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


@contextmanager
def locked(folder: Path, timeout: float = -1) -> Iterator[None]:
    """Lock a folder against other processes. The system frees the lock even after a kill."""
    lock = folder / ".lock"
    require_locks(folder)
    with writing(folder):
        if lock.is_symlink():
            lock.unlink()
        try:
            held = FileLock(lock).acquire(timeout)
        except TimeoutError:
            raise UserError(
                f"another run is using {folder} right now. Stop it, or choose another folder."
            ) from None
    with held:
        yield


def require_locks(folder: Path) -> None:
    """Make the folder, and check that its file system has locks.

    Without them, filelock would report a holder that does not exist, or wait for ever.
    """
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as probe:
            try:
                flock(probe, exclusive=True)
            except OSError as error:
                raise UserError(
                    f"the file system of {folder} has no file locks ({error.strerror}), which keep "
                    "two runs from writing the same files. Have it mounted with locks (on Lustre, "
                    "-o flock), or use another: hydra.run.dir or hydra.sweep.dir moves the runs, "
                    "and XDG_CACHE_HOME the cache."
                ) from None


def flock(file: IO[bytes], exclusive: bool) -> None:
    """Lock an open file until it is closed and unmapped. Raises OSError instead of waiting.

    Windows has no such locks, and itself refuses to remove a file that is open.
    """
    with suppress(ImportError):
        import fcntl

        fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)


def missing_folders(path: Path) -> list[Path]:
    """Return the folders that creating `path` would create, innermost first."""
    return [folder for folder in (path, *path.parents) if not folder.exists()]


@contextmanager
def no_empty_folders(folder: Path, made: list[Path]) -> Iterator[None]:
    """Afterwards, remove the folders that were `made` for `folder` if nothing was put there."""
    try:
        yield
    finally:
        with suppress(OSError):
            if made and [path.name for path in folder.iterdir()] == [".lock"]:
                with FileLock(folder / ".lock", timeout=0):  # fails if a run is starting there
                    (folder / ".lock").unlink()
            for path in made:
                path.rmdir()


def cache_folder() -> Path:
    """Return the folder where downloads and decoded images are kept between runs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wgan"
