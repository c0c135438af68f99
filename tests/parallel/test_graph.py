"""An iteration is captured once, and replayed while its rates fall."""

import itertools
import shutil
import threading
import time
import weakref
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from tests.harness import (
    USUAL,
    arguments,
    gap,
    in_workers,
    job_of,
    net,
    own_loss,
    probed,
    subset,
    trace_of,
)
from wgan import UserError
from wgan.checks.probe import run_probes
from wgan.core import gan
from wgan.parallel import graph_choice
from wgan.parallel.context import DistributedContext
from wgan.parallel.devices import Layout
from wgan.parallel.launch import launch
from wgan.system import state_dicts
from wgan.verify import trace_run

SMALL = (
    "precision=fp64",
    "model.critic.filters=4",
    "model.critic.units=16",
    "model.generator.units=16",
)
FALLING = (*SMALL, "train.iterations=16", "train.decay=1", "train.lr=1e-3")


def uncompiled():
    """The trace is what can be wrong, and it replays without the minute that compiling takes."""
    return mock.patch.object(torch, "compile", lambda graph, **_: graph)


def weights(setup, resume_at=None):
    run = setup.gan()
    while run.iteration < 16:
        if run.iteration == resume_at:
            run = setup.gan(None, run.state_dict())
        run.step()
    return dict(state_dicts.tensors(run.state_dict())) | {
        k: torch.tensor(v) for k, v in run.costs().items()
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "extra",
    [
        "train.augment=[flip,color,shift] model.conditional=true log.gradients=true",
        "loss=clip train.critic_steps=2 model.generator.norm=batch",
        f"{own_loss('OneSided')} {net('critic', 'Remembering')} train.optimizer=adam",
        f"{net('generator', 'Noisy')} {net('critic', 'Replacing')}",
        " ".join(USUAL),
    ],
)
def test_replays_across_a_resume_give_the_eager_weights(extra):
    words = (*FALLING, *extra.split())
    with uncompiled():
        assert gap(weights(probed(*words)), weights(probed(*words, "compile=true"), 7)) < 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["learning_rates", "ema_decay"])
def test_a_number_that_is_baked_in_would_be_caught(schedule):
    expected, real = weights(probed(*FALLING)), getattr(gan, schedule)
    with uncompiled(), mock.patch.object(gan, schedule, lambda train, _: real(train, 0)):
        assert gap(expected, weights(probed(*FALLING, "compile=true"))) > 1e-4


def traces_of_graphs(context, setups):
    with uncompiled():
        return [trace_run(setup.trainer(context)) for setup in setups]


@pytest.mark.slow
def test_a_graph_holds_the_sums_over_ranks():
    cases = [("model.generator.norm=batch", "train.batch_size=11"), ("model.critic.norm=spectral",)]
    cases += [(*USUAL, "train.batch_size=11"), (net("critic", "Remembering"),)]
    setups = [probed(*FALLING, *case, "compile=true", "parallel=ddp") for case in cases]
    for case, trace in zip(cases, in_workers(2, traces_of_graphs, setups), strict=True):
        assert gap(trace_of(*FALLING, *case), trace) < 1e-8


def hang_inside_the_graph(context, setup):
    """Compiling takes longer than the timeout. Later, rank 1 never reaches the graph's sums."""

    def slowly(graph, **_):
        calls = itertools.count()
        time.sleep(6)

        def replay():
            if next(calls) == 3 and context.rank == 1:
                Path("hung").touch()
                threading.Event().wait()
            return graph()

        return replay

    with mock.patch.object(torch, "compile", slowly):
        trace_run(setup.trainer(context))


@pytest.mark.slow
def test_a_hang_inside_a_graph_ends_the_job_and_compiling_does_not():
    setup = probed(*FALLING, "compile=true", "parallel=ddp")
    with pytest.raises(UserError, match=r"stuck inside a step.*rank 1 is behind"):
        launch(2, 4, hang_inside_the_graph, setup)
    assert Path("hung").exists()


def is_freed_before_its_group(context, setup):
    with uncompiled():
        run = setup.gan(context)
        run.step()
    replay, freed = weakref.ref(run.graph.replay), []
    with mock.patch.object(dist, "destroy_process_group", lambda: freed.append(replay() is None)):
        context.leave()
    return freed


def test_a_graph_is_freed_before_its_process_group():
    setup = probed(*FALLING, "compile=true", "parallel=ddp")
    assert in_workers(1, is_freed_before_its_group, setup) == [True]


def compiled_trace(context, setup):
    return trace_run(setup.trainer(context))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
@pytest.mark.parametrize("networks", [(), USUAL], ids=["default", "usual"])
def test_the_compiled_step_is_the_eager_one_in_ddp(networks):
    setup = probed(*FALLING, *networks, "compile=true", "parallel=ddp")
    assert gap(trace_of(*FALLING, *networks), in_workers(2, compiled_trace, setup)) < 1e-8


def test_a_trace_refuses_what_it_would_leave_out(refused):
    words = arguments("compile=true", net("critic", "PowerIterating"))
    with mock.patch("wgan.trainer.require_compiler"):
        refused(r"assigns to a tensor's \.data", "train", *words)


def test_fp16_says_that_it_has_no_graph(train):
    assert "without a graph" in (train("compile=true", "precision=fp16") / "train.log").read_text()


@pytest.mark.parametrize(
    ("words", "obstacle"),
    [
        ("", None),
        ("parallel=ddp model.critic.norm=spectral", None),
        ("parallel=dp", "in threads"),
        ("parallel.exact=true", "exact mode"),
        ("precision=fp16", "fp16"),
        ("precision=fp64", "fp64"),
        (" ".join(USUAL), None),
        (net("critic", "RandomSlope"), "the critic draws random numbers"),
        (f"model.conditional=true {net('critic', 'Heads')}", "read a tensor's values"),
    ],
)
def test_a_gpu_gets_a_graph_by_default_or_a_reason(monkeypatch, words, obstacle):
    job = job_of(*words.split())
    layout = Layout((torch.device("cpu"),), 1, DistributedContext())
    assert not graph_choice.uses_graph(job.config, probed().probe, layout)
    monkeypatch.setattr(graph_choice, "device_type", lambda _: "cuda")
    found = graph_choice.graph_obstacle(job.config, run_probes(job, subset().info), layout)
    assert obstacle in found if obstacle else found is None
