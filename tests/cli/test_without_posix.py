"""Windows lacks these names. This hides them; it does not run on Windows."""

import pytest

from tests.harness import FRESH_PYTHON, arguments

PROGRAM = """
import os, signal, sys
import filelock, torch, torch._dynamo  # which choose their own ways by the platform

for name in "SIGHUP", "SIGQUIT", "SIGKILL", "SIGUSR1", "SIGUSR2", "SIGPIPE":
    delattr(signal, name)
for name in "fork", "killpg", "sched_getaffinity", "setsid", "wait4":
    delattr(os, name)
sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", "pty"]))
from wgan.cli.main import main

for words in [
    ["train", *sys.argv[1:], "hydra.run.dir=run"],
    ["train", "resume=run", "train.iterations=5", "parallel=dp"],
    ["sample", "run", "--out", "a.png"],
    ["evaluate", "run", "--count", "20"],
    ["export", "run", "--out", "a.pt2"],
    ["train", *sys.argv[1:], "parallel=ddp"],
]:
    try:
        main(words)
    except SystemExit as ended:
        print("status", ended.code or 0, flush=True)
"""


@pytest.mark.slow
def test_all_but_ddp_works_and_that_is_refused(start):
    output = start(*FRESH_PYTHON, "-c", PROGRAM, *arguments()).succeed()
    assert [line[-1] for line in output.splitlines() if line.startswith("status")] == [*"000001"], (
        output
    )
    assert "parallel=ddp needs Linux or macOS" in output and "Traceback" not in output
