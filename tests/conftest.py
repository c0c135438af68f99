import gc
import io
import os
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests import fork_server
from tests.board import Board
from tests.harness import ROOT, Process, Result, arguments, free_port
from wgan.cli.main import main
from wgan.config.source import CONF
from wgan.system import stop

# CUDA counts its devices once, which must be before `on_the_cpu` hides them.
torch.cuda.is_available()
gc.set_threshold(10_000)
LAUNCHERS = r"SLURM_|SUBMITIT_|OMPI_|PMI_|MASTER_|(LOCAL_)?(RANK|WORLD_SIZE)$"


def pytest_addoption(parser):
    parser.addoption(
        "--no-fork-server", action="store_true", help="start every process as a fresh interpreter"
    )


@pytest.fixture(scope="session", autouse=True)
def isolated(request, tmp_path_factory):
    """No test sees the user's cache, and processes that tests start can import tests.nets."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["PYTHONPATH"] = str(ROOT)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # hundreds of processes import the package
    for name in [name for name in os.environ if re.match(LAUNCHERS, name)]:
        del os.environ[name]  # the tests may themselves run in a cluster's job
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ["HF_HOME"] = str(tmp_path_factory.mktemp("hub"))
    forks = sys.platform == "linux" and not request.config.getoption("--no-fork-server")
    server = fork_server.install() if forks else None
    yield
    if server:
        server.kill()
        server.wait()


@pytest.fixture(autouse=True)
def on_the_cpu(request, monkeypatch):
    """Only test_gpu.py sees a GPU, since the others compare their figures with a CPU's."""
    if request.path.name != "test_gpu.py":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)
    stop._received.clear()


@pytest.fixture
def wgan(capfd):
    """The command line, in this process."""

    def call(*words):
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
        return Result(ended.value.code or 0, "".join(capfd.readouterr()))

    return call


@pytest.fixture
def train(wgan):
    """A short run that must succeed. Returns its folder."""

    def call(*overrides, folder="run"):
        result = wgan("train", *arguments(*overrides, f"hydra.run.dir={folder}"))
        assert result.status == 0, result.output
        return Path(folder).resolve()

    return call


@pytest.fixture(scope="session")
def shared_run(tmp_path_factory):
    return tmp_path_factory.mktemp("shared") / "run"


@pytest.fixture
def run(train, shared_run):
    """What `train()` would leave in the folder `run`, copied from a run that tests share."""
    if not (shared_run / "summary.json").exists():
        train(folder=shared_run)
    return shutil.copytree(shared_run, Path("run").resolve())


@pytest.fixture
def conf(monkeypatch):
    """Lets a test edit conf/, as people do in a clone. The files on disk stay as they are."""
    edited, read_text = {}, Path.read_text
    monkeypatch.setattr(
        Path, "read_text", lambda p, *a, **k: edited.get(p) or read_text(p, *a, **k)
    )

    def edit(name, old, new):
        text = (CONF / name).read_text()
        assert old in text
        edited[CONF / name] = text.replace(old, new, 1)

    return SimpleNamespace(edit=edit)


@pytest.fixture
def refused(wgan):
    """A command that must end with a short error which matches `pattern`."""

    def call(pattern, *words):
        result = wgan(*words)
        assert result.status == 1, result.output
        assert re.search(pattern, result.output, re.DOTALL), result.output
        assert "Traceback" not in result.output
        return result.output

    return call


@pytest.fixture
def start():
    """Real processes. Whatever a test leaves running is ended."""
    started = []

    def call(*command, **options):
        started.append(Process(*command, **options))
        return started[-1]

    yield call
    for process in started:
        process.end()


@pytest.fixture(params=["true", "false"], ids=["fast loader", "plain loader"])
def tensorboard(request, start):
    """Starts the real server on a folder."""

    def call(folder):
        port = free_port()
        flags = ("--host", "127.0.0.1", "--port", port, "--load_fast", request.param)
        start(sys.executable, "-m", "tensorboard.main", "--logdir", folder, *flags)
        return Board(port)

    return call


@pytest.fixture
def closed_pipe():
    """A stream whose reader has gone, as after `| head`."""
    reading, writing = os.pipe()
    os.close(reading)
    with io.TextIOWrapper(io.FileIO(writing, "w"), write_through=True) as stream:
        yield stream
