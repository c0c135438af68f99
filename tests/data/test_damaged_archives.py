"""Whichever byte of an archive is damaged, the result is the images or a short error."""

import io
import json
import random
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from tests.harness import config_of, pictures, write_images
from wgan import UserError
from wgan.data.load import load_data


def archive(kind):
    content, images = io.BytesIO(), pictures(2, (5, 5))
    if kind == "npy":
        np.save(content, images)
    elif kind in ("savez", "savez_compressed"):
        getattr(np, kind)(content, images=images, labels=np.arange(2))
    else:
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as file:
            for path in write_images("images", 2, size=(5, 5)).iterdir():
                file.write(path, path.name)
            file.writestr("dataset.json", json.dumps({"labels": [["00.png", 0], ["01.png", 1]]}))
    return content.getvalue()


@pytest.mark.parametrize("kind", ["npy", "savez", "savez_compressed", "zip"])
def test_a_damaged_archive_raises_nothing_but_a_user_error(kind):
    whole, draw, loaded = archive(kind), random.Random(0), 0
    config = config_of(f"data={'folder' if kind == 'zip' else 'array'}", "data.root=file").data
    places = draw.sample(range(len(whole)), 200)
    for place in places:
        damaged = bytearray(whole)
        damaged[place] ^= draw.choice([1, 8, 64, 255])
        Path("file").write_bytes(damaged)
        with suppress(UserError):
            loaded += len(load_data(config).images) > 0
    assert 0 < loaded < len(places)
