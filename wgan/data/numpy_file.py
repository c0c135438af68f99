"""Reads a .npy or a .npz a few rows at a time, so that a large one need not fit into memory."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from wgan import UserError
from wgan.data.other_formats import refuse_other_format

CHUNK_BYTES = 2**22


class NumpyFile:
    """The arrays of a file, by name. That of a .npy is called `images`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            start = file.read(8)
        self.members: dict[str, str] | None = None  # of a .npz: each array's name in the archive
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.dtypes: dict[str, np.dtype] = {}
        if not start.startswith(npy.MAGIC_PREFIX):
            refuse_other_format(path, start)
            with self._reading(), zipfile.ZipFile(path) as archive:
                arrays = [name for name in archive.namelist() if name.endswith(".npy")]
            self.members = {name.removesuffix(".npy"): name for name in arrays}
        for name in ["images"] if self.members is None else self.members:
            with self._open(name) as content:
                self.shapes[name], _, self.dtypes[name] = _header(content)

    def whole(self, name: str) -> np.ndarray:
        with self._open(name) as content:
            return npy.read_array(content)

    def rows(self, name: str) -> Iterator[np.ndarray]:
        with self._open(name) as content:
            (count, *shape), by_columns, dtype = _header(content)
            if by_columns:  # Fortran's order spreads each row over the whole file
                yield from self.whole(name) if self.members else np.load(self.path, mmap_mode="r")
                return
            size = math.prod(shape) * dtype.itemsize
            step = max(1, CHUNK_BYTES // size)
            for start in range(0, count, step):
                rows = min(step, count - start)
                yield from np.frombuffer(content.read(rows * size), dtype).reshape(rows, *shape)

    @contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        with self._reading():
            if self.members is None:
                with self.path.open("rb") as file:
                    yield file
            else:
                with (
                    zipfile.ZipFile(self.path) as archive,
                    archive.open(self.members[name]) as file,
                ):
                    yield file

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, PermissionError):
            raise
        except Exception as error:  # on a damaged file, NumPy and zipfile raise many kinds
            raise UserError(
                f"{self.path} is not a whole .npy or .npz ({str(error).partition('. ')[0]}). If it "
                "is damaged, copy it again. Otherwise load it in Python, and write it with "
                "numpy.save."
            ) from None


def _header(content: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return an array's shape, whether it is in Fortran's order, and its dtype."""
    first = npy.read_magic(content) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(content)
