"""Downloads a published file into the cache once, however many processes ask for it."""

import hashlib
import time
import urllib.request
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from tqdm import tqdm

from wgan import UserError
from wgan.system import console
from wgan.system.files import locked, writing

TIMEOUT_SECONDS = 10.0  # for a mirror's first answer
RETRY_TIMEOUTS = 6  # a mirror that has answered once gets this many times as long
RETRIES = 4  # attempts in a row that bring no new byte
NETWORK_ERRORS = (OSError, HTTPException)


class Unreachable(Exception):
    """No mirror answers. A download that starts and then fails raises `UserError` instead."""


def download(urls: Sequence[str], path: Path, md5: str) -> None:
    """Download from the first of `urls` that answers.

    A partial file is kept for the next attempt.
    """
    partial = path.with_name(f".{path.name}.partial")
    with locked(path.parent):
        if path.exists():
            return
        for url in urls:
            try:
                response = _request(url, _size(partial), TIMEOUT_SECONDS)
            except NETWORK_ERRORS:
                continue
            resumed = f", from {_size(partial) / 1e6:.1f} MB on" if _size(partial) else ""
            console.err.info(f"Downloading {url}{resumed}")
            _complete(partial, url, response)
            with writing(path):
                if hashlib.md5(partial.read_bytes(), usedforsecurity=False).hexdigest() == md5:
                    partial.replace(path)
                    return
                partial.unlink()
            raise _failure(url, "its checksum differs", "Try again")
    raise Unreachable("no mirror answers")


def _complete(partial: Path, url: str, response: Any) -> None:
    """Ask for the rest whenever the connection stalls or breaks, as long as the file grows."""
    most, failures = _size(partial), 0
    while True:
        try:
            timeout = RETRY_TIMEOUTS * TIMEOUT_SECONDS
            return _receive(partial, response or _request(url, _size(partial), timeout))
        except NETWORK_ERRORS as error:
            response, failures = None, 0 if _size(partial) > most else failures + 1
            most = max(most, _size(partial))
            if failures == RETRIES:
                raise _failure(url, str(error), "Run the command again to resume it") from None
            time.sleep(failures * TIMEOUT_SECONDS / 5)


def _request(url: str, start: int, timeout: float) -> Any:
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    try:
        return urllib.request.urlopen(request, timeout=timeout)
    except HTTPError as error:
        # A partial file that is longer than the server's cannot be continued, so start again.
        if start and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return _request(url, 0, timeout)
        raise


def _receive(partial: Path, response: Any) -> None:
    """Append the response to the file, or start again if the server has ignored the range."""
    with response:
        if response.status != HTTPStatus.PARTIAL_CONTENT:
            _write(partial, b"", "wb")
        start, length = _size(partial), int(response.headers.get("Content-Length", 0))
        end = start + length if length else None
        with tqdm(initial=start, total=end, unit="B", unit_scale=True, disable=None) as bar:
            while chunk := response.read1(2**20):  # `read` would lose what came before a stall
                _write(partial, chunk, "ab")
                bar.update(len(chunk))
    if end and _size(partial) < end:
        raise ConnectionError("the connection closed early")


def _write(partial: Path, content: bytes, mode: str) -> None:
    """Write to the file. A full disk raises `UserError`, so that the download is not retried."""
    with writing(partial), partial.open(mode) as file:
        file.write(content)


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def _failure(url: str, cause: str, advice: str) -> UserError:
    return UserError(
        f"the download of {url} failed ({cause}). "
        f"{advice}, or set data.root to a folder that holds the files."
    )
