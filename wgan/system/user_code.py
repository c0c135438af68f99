"""Tells the user's code from this package's and the libraries', to show only the user's lines."""

import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

PACKAGE = Path(__file__).parent.parent
STANDARD_LIBRARY = sysconfig.get_path("stdlib")
# The top-level packages that a config has named. They are the user's even if they are installed.
named_packages: set[str] = set()


def describe(error: BaseException) -> str:
    """Return the user's frames of an exception, and its type and message, as Python prints them."""
    return lines_of(error) + "".join(traceback.format_exception_only(error)).rstrip()


def lines_of(error: BaseException) -> str:
    """Return the user's frames of an exception, or an empty string if it has none."""
    return format_frames(traceback.walk_tb(error.__traceback__))


def format_frames(frames: Iterable[tuple[FrameType, int]]) -> str:
    own = [(frame, line) for frame, line in frames if _is_users(frame)]
    return "".join(traceback.StackSummary.extract(own).format())


def _is_users(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if not (file := frame.f_globals.get("__file__")):
        return package == "__main__"  # a notebook
    path = Path(file)
    if package == "torch" or path.is_relative_to(PACKAGE):
        return False
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return package in named_packages or not (installed or path.is_relative_to(STANDARD_LIBRARY))
