"""Starts Python processes by forking one that has already imported torch.

A fresh interpreter spends most of a short run on imports. After `install()`, `subprocess` hands
every command that starts this Python to the server instead. The result is an ordinary child
process, with its own environment, folder, streams, signals and exit status: the server forks twice,
and Linux gives the orphan to the caller, which has registered as a subreaper. Each such process
has a server of its own, so ddp's workers and torchrun's start quickly too.

Forked processes share their hash seed and have the imports done. `pytest --no-fork-server` starts
fresh interpreters instead.
"""

import ctypes
import gc
import importlib
import os
import pickle
import runpy
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import cloudpickle

NAME = "fork-server"
PRELOADED = (
    *("torch", "torch._dynamo", "torch.utils.tensorboard", "torch.distributed.run"),
    *("hydra", "pydantic", "tqdm", "filelock", "PIL.Image", "pytest", "psutil"),
)
SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
PR_SET_CHILD_SUBREAPER = 36
fork_exec = getattr(subprocess, "_fork_exec", None)


def install():
    """Start a server for this process. It ends when this process does."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        server = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs)
    _send_commands_to(ours)
    return server


def _send_commands_to(server):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    lock = threading.Lock()

    def start(*given):
        """Takes the arguments of `_posixsubprocess.fork_exec`, and returns the process id."""
        words, kept, folder, variables = [os.fsdecode(w) for w in given[0]], *given[3:6]
        if words[0] != sys.executable or len(kept) > 1:  # one is subprocess's own error pipe
            return fork_exec(*given)
        streams = [n if fd == -1 else fd for n, fd in enumerate((given[6], given[9], given[11]))]
        pairs = (os.fsdecode(line).split("=", 1) for line in variables or ())
        request = {
            "words": words[1:],
            "folder": Path(os.fsdecode(folder or ".")).absolute(),
            "variables": dict(os.environ if variables is None else pairs),
            "ignored": [
                n for n in SIGNALS if signal.getsignal(getattr(signal, n)) == signal.SIG_IGN
            ],
            "new_session": given[15],
            "prepare": given[21],
        }
        with lock:
            socket.send_fds(server, [cloudpickle.dumps(request)], streams)
            return int(server.recv(32))

    subprocess._fork_exec, subprocess._USE_POSIX_SPAWN = start, False


def _serve(client):
    """Returns only in a new process, with the words of its command."""
    while True:
        Path("/proc/self/comm").write_text(NAME)
        for name in SIGNALS:
            signal.signal(getattr(signal, name), signal.SIG_IGN)
        for stream in 0, 1, 2:  # a reader of the client's output must see its end
            os.dup2(null := os.open(os.devnull, os.O_RDWR), stream)
            os.close(null)
        message, streams, _, _ = socket.recv_fds(client, 2**20, 3)
        if not message:
            os._exit(0)
        if middle := os.fork():
            os.waitpid(middle, 0)
            for stream in streams:
                os.close(stream)
            continue
        middle = os.getpid()
        if os.fork():
            os._exit(0)
        while os.getppid() == middle:
            os.sched_yield()

        request = pickle.loads(message)
        if request["new_session"]:
            os.setsid()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if not os.fork():  # the new process's own server
            for file in client.detach(), ours.detach(), *streams:
                os.close(file)
            client = theirs
            continue
        theirs.close()
        _become(request, streams)
        _send_commands_to(ours)
        with client:
            client.send(b"%d" % os.getpid())
        return request["words"]


def _become(request, streams):
    Path("/proc/self/comm").write_text("python")
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["variables"])
    for name in set(SIGNALS) - set(request["ignored"]):
        signal.signal(getattr(signal, name), signal.SIG_DFL)
    if request["prepare"]:
        request["prepare"]()
    if signal.getsignal(signal.SIGINT) == signal.SIG_DFL:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _run(words):
    """Do what `python WORDS` does."""
    flags = set()
    while words[0] in ("-u", "-P"):
        flags.add(words.pop(0))
    unbuffered = "-u" in flags or bool(os.environ.get("PYTHONUNBUFFERED"))
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", 1 if unbuffered else -1, closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)
    first = Path.cwd() if words[0] in ("-m", "-c") else Path(words[0]).resolve().parent
    paths = [str(first)] * ("-P" not in flags) + os.environ.get("PYTHONPATH", "").split(os.pathsep)
    sys.path[:0] = filter(None, paths)
    importlib.invalidate_caches()
    if words[0] == "-m":
        sys.argv = words[1:]
        sys.modules.pop(words[1], None)
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    elif words[0] == "-c":
        sys.argv = ["-c", *words[2:]]
        exec(words[1], {"__name__": "__main__"})
    else:
        sys.argv = words
        runpy.run_path(words[0], run_name="__main__")


if __name__ == "__main__":
    gc.disable()
    for module in PRELOADED:
        importlib.import_module(module)
    with suppress(ImportError):  # a broken package fails in the test, where it is seen
        importlib.import_module("wgan.start")
        importlib.import_module("wgan.cli.train")
    importlib.import_module("hydra.core.plugins").Plugins.instance()  # which imports each plugin
    gc.freeze()
    gc.enable()
    _run(_serve(socket.socket(fileno=os.dup(0))))
