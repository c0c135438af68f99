"""Fetching a published set into the cache, once, however many processes ask for it."""

import io
import queue
import socket
import sys
import threading
import time
import urllib.request
from contextlib import redirect_stderr, suppress
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock

from wgan.data.idx import FILES, IdxSet, find
from wgan.errors import UserError
from wgan.files import writing

ANSWER_SECONDS = 5.0
STALL_SECONDS = 30.0


class Unreachable(Exception):
    """No mirror answers. A download that starts and then fails is an error instead."""


def download(kind: IdxSet, folder: Path) -> None:
    """Fill `folder` from torchvision's mirrors, checked against torchvision's checksums."""
    import torchvision  # slow to import, and needed only here

    source = getattr(torchvision.datasets, kind.torchvision_name)
    # Asked outside the lock, so that runs without a network do not wait for each other's timeout.
    mirror = _first_to_answer(source.mirrors, f"{FILES[-1]}.gz")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire()
    with lock:
        previous = socket.getdefaulttimeout()
        socket.setdefaulttimeout(STALL_SECONDS)  # download_url takes no timeout
        try:
            for name, md5 in source.resources:
                if not find(folder, name.removesuffix(".gz")):
                    partial = folder / f".{name}.partial"
                    print(f"Downloading {mirror}{name}", file=sys.stderr)
                    # torchvision's bar has no switch, and would fill a log with its redraws.
                    with redirect_stderr(sys.stderr if sys.stderr.isatty() else io.StringIO()):
                        torchvision.datasets.utils.download_url(
                            mirror + name, folder, partial.name, md5
                        )
                    partial.replace(folder / name)
        except (OSError, HTTPException, RuntimeError) as error:
            raise UserError(
                f"the download of {mirror}{name} into {folder} failed ({error}). "
                "Try again, or set data.root to a folder that holds the files."
            ) from None
        finally:
            socket.setdefaulttimeout(previous)


def _first_to_answer(mirrors: list[str], name: str) -> str:
    """Asks in threads, since no socket timeout covers a name lookup that hangs."""
    answers: queue.Queue[str | None] = queue.Queue()

    def ask(mirror: str) -> None:
        try:
            urllib.request.urlopen(mirror + name, timeout=ANSWER_SECONDS).close()
            answers.put(mirror)
        except (OSError, HTTPException):
            answers.put(None)

    for mirror in mirrors:
        threading.Thread(target=ask, args=(mirror,), daemon=True).start()
    deadline = time.monotonic() + ANSWER_SECONDS
    with suppress(queue.Empty):
        for _ in mirrors:
            if answer := answers.get(timeout=max(0, deadline - time.monotonic())):
                return answer
    raise Unreachable("no mirror answers")
