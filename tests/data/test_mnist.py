import gzip
import hashlib
import http.server
import shutil
import socket
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torchvision

from tests.harness import arguments, config_of, subset, summary
from wgan import UserError
from wgan.data import download, mnist
from wgan.data.load import load_data


def md5(content):
    return hashlib.md5(content).hexdigest()


@pytest.fixture
def files(monkeypatch, tmp_path):
    """A small set in IDX form, which takes the place of both published ones."""
    data = subset()
    arrays = (data.images[:30, 0], data.labels[:30], data.held_out[:9, 0], data.held_out_labels[:9])
    contents = {
        name: struct.pack(f">HBB{a.ndim}I", 0, 8, a.ndim, *a.shape) + a.astype(np.uint8).tobytes()
        for name, a in zip(mnist.FILES, arrays, strict=True)
    }
    for name, kind in list(mnist.SETS.items()):
        checksums = tuple(map(md5, contents.values()))
        monkeypatch.setitem(mnist.SETS, name, replace(kind, checksums=checksums))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return contents


def write(files, folder, suffix=""):
    Path(folder).mkdir(parents=True)
    for name, content in files.items():
        Path(folder, name + suffix).write_bytes(gzip.compress(content) if suffix else content)


@pytest.fixture
def mirror(files, monkeypatch):
    """A real server on loopback, in place of torchvision's mirrors."""
    archives = {f"{name}.gz": gzip.compress(content) for name, content in files.items()}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path[1:])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(archives[self.path[1:]][: server.limit])

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.asked, server.limit = [], None
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for source in torchvision.datasets.MNIST, torchvision.datasets.FashionMNIST:
        monkeypatch.setattr(source, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
        monkeypatch.setattr(source, "resources", [(n, md5(c)) for n, c in archives.items()])
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(
    ("name", "below"),
    [("mnist", "MNIST/raw"), ("mnist", ""), ("fashion_mnist", "FashionMNIST/raw")],
)
def test_every_layout_is_read(files, name, below, suffix):
    write(files, Path("root", below), suffix)
    data = load_data(config_of(f"data={name}", "data.root=root").data)
    assert data.info.source == name and len(data.held_out) == 9
    assert np.array_equal(data.images, subset().images[:30])
    assert np.array_equal(data.labels, subset().labels[:30])


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("damage", [lambda c: c[:-20], lambda c: b"<html>", lambda c: None])
def test_a_bad_file_is_named_and_nothing_falls_back(files, suffix, damage):
    write(files, "root", suffix)
    path = Path("root", mnist.FILES[0] + suffix)
    content = damage(path.read_bytes())
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(UserError, match=f"root/{mnist.FILES[0]}"):
        load_data(config_of("data.root=root").data)


@pytest.mark.parametrize("name", ["mnist", "fashion_mnist"])
def test_many_runs_download_once(mirror, name):
    config = config_of(f"data={name}", "data.download=true").data
    with ThreadPoolExecutor(3) as pool:
        assert [len(data.images) for data in pool.map(load_data, [config] * 3)] == [30] * 3
    assert mirror.asked.count(f"{mnist.FILES[0]}.gz") == 1
    mirror.asked.clear()
    assert load_data(config).info.source == name and not mirror.asked


@pytest.mark.parametrize("terminal", [False, True])
def test_a_download_draws_bars_only_on_a_terminal(mirror, capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    load_data(config_of("data.download=true").data)
    shown = capsys.readouterr().err
    assert ("\r" in shown) == terminal
    assert shown.count("Downloading http://127.0.0.1") == len(mnist.FILES)


def test_a_closed_pipe_does_not_fail_a_download(mirror, closed_pipe):
    with redirect_stderr(closed_pipe):
        assert len(load_data(config_of("data.download=true").data).images) == 30


def test_a_broken_download_is_an_error_and_does_not_poison_the_cache(mirror):
    config, mirror.limit = config_of("data.download=true").data, 100
    with pytest.raises(UserError, match=f"download of .*{mnist.FILES[0]}"):
        load_data(config)
    mirror.limit = None
    assert len(load_data(config).images) == 30


def test_a_silent_mirror_leads_to_the_subset_for_mnist_only(files, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for source in torchvision.datasets.MNIST, torchvision.datasets.FashionMNIST:
            monkeypatch.setattr(source, "mirrors", [f"http://127.0.0.1:{silent.getsockname()[1]}/"])
        data = load_data(config_of("data.download=true").data)
        with pytest.raises(UserError, match="Fashion-MNIST is not in"):
            load_data(config_of("data=fashion_mnist", "data.download=true").data)
    assert (len(data.images), len(data.held_out)) == (10_000, 2_000)
    assert "no mirror answers" in data.notes[0]


def test_a_run_on_the_subset_stays_on_it_when_the_network_is_back(mirror):
    assert load_data(config_of("data.download=true").data, subset().info).info == subset().info
    assert not mirror.asked


@pytest.mark.parametrize("first", ["subset", "whole"])
def test_a_sweep_keeps_its_data_when_the_network_comes_or_goes(mirror, wgan, first):
    def sweep(seeds, online):
        shutil.rmtree("cache", ignore_errors=True)
        words = (f"seed={seeds}", f"data.download={online}", "resume=auto", "hydra.sweep.dir=sweep")
        return wgan("train", *arguments("-m", *words))

    assert sweep("0", online=first == "whole").status == 0
    result = sweep("0,1", online=first != "whole")
    if first == "subset":
        assert result.status == 0 and summary("sweep/1")["data"] == summary("sweep/0")["data"]
    else:
        assert result.status == 1 and "would get other images" in result.output, result.output
