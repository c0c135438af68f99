"""Fetching a published file into the cache, once, however many processes ask for it."""

import hashlib
import sys
import urllib.request
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path

from tqdm import tqdm

from wgan import UserError
from wgan.files import locked, replace

TIMEOUT_SECONDS = 10.0


class Unreachable(Exception):
    """No mirror answers. A download that starts and then fails is an error instead."""


def download(urls: Sequence[str], path: Path, md5: str) -> None:
    """From the first of `urls` that answers."""
    with locked(path.parent):
        if path.exists():
            return
        for url in urls:
            try:
                response = urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS)
            except (OSError, HTTPException):
                continue
            print(f"Downloading {url}", file=sys.stderr)
            size = int(response.headers.get("Content-Length", 0))
            try:
                with (
                    response,
                    tqdm.wrapattr(response, "read", size, disable=None) as body,
                ):
                    content = b"".join(iter(lambda: body.read(2**20), b""))
                if hashlib.md5(content, usedforsecurity=False).hexdigest() != md5:
                    raise OSError("its checksum differs")
            except (OSError, HTTPException) as error:
                raise UserError(
                    f"the download of {url} failed ({error}). "
                    "Try again, or set data.root to a folder that holds the files."
                ) from None
            return replace(path, content)
    raise Unreachable("no mirror answers")
