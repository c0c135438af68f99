"""What a cluster's shared file system does to locks and to the cache."""

import errno
import gc
import os
from pathlib import Path

import numpy as np
import pytest

from tests.harness import arguments, config_of, write_images
from wgan.data.load import load_data


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_named(train, run, refused, monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    images = write_images("images")
    evaluated = train("data=folder", f"data.root={images}", folder="photos")
    monkeypatch.setattr("fcntl.flock", flock)
    for words in [
        ("train", f"resume={run}", "train.iterations=5"),
        ("train", *arguments()),
        ("evaluate", evaluated),
    ]:
        assert "another run" not in refused("has no file locks.*XDG_CACHE_HOME", *words)
    assert not list(Path().glob("outputs/*"))


def pulled_away():
    """The cache's files that are mapped but have lost their name, which NFS cannot keep."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    return [line for line in lines if str(Path.cwd()) in line and line.endswith("(deleted)")]


@pytest.mark.parametrize("seed", [0, 1], ids=["the same pictures", "other pictures"])
def test_a_renewal_leaves_the_pixels_that_another_node_has_mapped(seed):
    config = config_of("data=folder", f"data.root={write_images('images')}").data
    first = load_data(config)
    before = first.images.copy()
    write_images("images", seed=seed)
    second = load_data(config)
    assert not pulled_away() and np.array_equal(first.images, before)
    assert np.array_equal(second.images, before) == (seed == 0)
    assert len(list(Path("cache").rglob("*.u8"))) == 1 + seed

    del first
    gc.collect()
    load_data(config)
    assert len(list(Path("cache").rglob("*.u8"))) == 1
