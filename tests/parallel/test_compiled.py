import shutil

import pytest

from tests.harness import config_of, gap, subset, trace_of
from wgan.parallel.launch import launch
from wgan.run.trace import trace_runs

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
SMALL = ("precision=fp64", "model.critic.filters=4")


def test_the_compiled_step_is_the_eager_one_in_single_and_ddp():
    eager = trace_of(*SMALL)
    # Passes of 5 samples in both, so that the workers find the kernels compiled.
    assert gap(eager, trace_of(*SMALL, "compile=true", "parallel.micro_batch=5")) < 1e-8
    config = config_of(*SMALL, "compile=true", "parallel=ddp")
    assert gap(eager, launch(2, trace_runs, [config], subset().info)[0]) < 1e-8
