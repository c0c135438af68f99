"""What only a second kind of device can show, without one."""

import json
import subprocess
import sys

import pytest

from tests.harness import PATIENCE, net, own_loss
from wgan.config.source import loss_files

SMALL = "model.critic.filters=4 model.critic.units=16 model.generator.units=16 train.critic_steps=1"
# DistributedDataParallel itself needs real tensors, so ddp runs as in a graph, or in slices.
MODES = ["parallel=single", "parallel=dp", "parallel=ddp compile=true"]
EXACT = [
    f"parallel={mode} parallel.exact=true parallel.micro_batch=4"
    for mode in ("single", "dp", "ddp")
]


def errors(cases, fault=None):
    given = json.dumps([(f"{SMALL} {case}".split(), fault) for case in cases])
    command = [sys.executable, "-m", "tests.parallel.stand_in"]
    done = subprocess.run(command, input=given, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return dict(zip(cases, json.loads(done.stdout), strict=True))


@pytest.mark.slow
def test_every_mode_loss_and_precision_keeps_to_its_devices():
    variants = [f"loss={name}" for name in loss_files()]
    variants += ["precision=fp64", "precision=bf16", f"{own_loss('OneSided')} train.optimizer=adam"]
    variants += ["model.conditional=true train.augment=[flip,color,shift] log.gradients=true"]
    variants += ["model.critic.norm=spectral"]
    cases = [f"{mode} {variant}" for mode in MODES for variant in variants]
    cases += [
        *EXACT,
        "precision=fp16 train.optimizer=adam",
        f"parallel=dp {net('generator', 'Noisy')} {net('critic', 'UsualCritic')}",
        f"parallel=dp {net('generator', 'Noisy')} parallel.micro_batch=4",
    ]
    cases += [f"{mode} model.generator.norm=batch" for mode in MODES[::2]]
    assert errors(cases) == dict.fromkeys(cases)


def test_a_planted_cpu_tensor_is_caught():
    (error,) = errors(["parallel=single"], "a CPU tensor").values()
    assert "cpu" in error and "standin:1" in error


def test_a_planted_wrong_index_is_caught():
    (error,) = errors(["parallel=dp"], "a wrong index").values()
    assert "standin:0" in error and "standin:1" in error
