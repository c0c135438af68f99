"""The guarantee, and that its tests fail when the bugs they guard against are put back."""

import threading
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from unittest import mock

import pytest
import torch
from torch.nn.parallel import DistributedDataParallel

from tests.harness import USUAL, gan_of, gap, in_workers, net, own_loss, probed, slow, trace_of
from wgan import verify
from wgan.core.objective import Objective
from wgan.parallel import dp
from wgan.parallel.context import DistributedContext
from wgan.parallel.devices import Layout
from wgan.system import state_dicts

SMALL = tuple(
    f"model.{role}.{key}" for role in ("generator", "critic") for key in ("filters=4", "units=8")
)
FP64 = ("precision=fp64", "log.gradients=true", "train.batch_size=11", *SMALL)
SLICED = (
    "precision=fp64",
    "train.batch_size=12",
    *SMALL,
)  # three slices: of 4 devices, one has none
EXPERIMENTS = {
    "default, batch 50": ("precision=fp64", "log.gradients=true", "train.batch_size=50"),
    "gp": FP64,
    "clip": (*FP64, "loss=clip", "train.critic_steps=2"),
    "conditional": (*FP64, "model.conditional=true"),
    "own networks": (*FP64, net("generator", "Generator"), net("critic", "Critic")),
    "r1": (*FP64, "loss=r1"),
    "r3gan, augmented": (*FP64, "loss=r3gan", "train.augment=[flip,color,shift]"),
    "own loss": (*FP64, own_loss("OneSided")),
    "heads": (*FP64, "model.conditional=true", net("critic", "Heads")),
    "frozen": (*FP64, net("critic", "FrozenCritic")),
    "usual": (*FP64, *USUAL),
    "spectral norm": (*FP64, net("generator", "SpectralTanh"), net("critic", "Replacing")),
    "a random loss": (*FP64, own_loss("InstanceNoise")),
    "a concatenating loss": (*SLICED, own_loss("Concatenating"), net("critic", "Dropping")),
    "in a kernel": (*SLICED, net("generator", "Noisy"), net("critic", "RandomSlope")),
    "checkpointed dropout": (*SLICED, net("critic", "DroppingAgain")),
    "noise and mixing": (*SLICED, net("generator", "Noisy"), net("critic", "Grouping")),
    "noise and dropout": (*FP64, net("generator", "QuietlyNoisy"), net("critic", "Dropping")),
    "python's and numpy's": (*SLICED, net("generator", "NoisyByOthers"), own_loss("InstanceNoise")),
    "buffers": (*SLICED, net("generator", "Reassigning"), "model.critic.norm=spectral"),
    "a frozen parameter": (*FP64, net("critic", "PowerIterating")),
    "mixing": (*SLICED, net("critic", "Grouping")),
    "a mixing loss": (*SLICED, own_loss("Averaged")),
    "a loss with a buffer": (*SLICED, own_loss("Anchored")),
    "batch norm and mixing": (*SLICED, "model.generator.norm=batch", net("critic", "Grouping")),
    "a classifier": (
        *FP64,
        "model.conditional=true",
        net("critic", "WithFeatures"),
        own_loss("FeatureMatching"),
    ),
    "mixed features": (
        *SLICED,
        "model.conditional=true",
        net("critic", "WithCentredFeatures"),
        own_loss("FeatureMatching"),
    ),
    "mixed labels": (*SLICED, "model.conditional=true", own_loss("ByClass")),
    "a second generator pass": (*FP64, net("generator", "UsualGenerator"), own_loss("ModeSeeking")),
    "two sets of latents": (*SLICED, net("generator", "Noisy"), own_loss("TwoSets")),
    "path length": (*FP64, own_loss("PathLength")),
    "path length and batch norm": (
        *SLICED,
        net("generator", "Normalising"),
        own_loss("PathLength"),
    ),
    "late noise": (*SLICED, net("critic", "LateByCount")),
    "late dropout": (*FP64, net("critic", "LateByWeight"), "+model.critic.how=dropout"),
    "batch norm in the loss": (*FP64, own_loss("Perceptual")),
    "checkpointed batch norm": (*SLICED, net("generator", "NormalisingAgain")),
    "batch norm": (*FP64, "model=fast", "model.generator.norm=batch"),
    "batch norm in both": (
        *FP64,
        "loss=clip",
        "model.generator.norm=batch",
        "model.critic.norm=batch",
    ),
}
CASES = [(name, ()) for name in EXPERIMENTS]
CASES += [(name, (f"parallel.micro_batch={n}",)) for name, n in [("gp", 1), ("gp", 3), ("clip", 2)]]
CASES += [(name, ("parallel.micro_batch=2",)) for name in ("spectral norm", "noise and dropout")]
CASES += [("spectral norm", ("parallel.exact=true", "parallel.micro_batch=2"))]
CASES += [("own networks", ("parallel.exact=true", "parallel.micro_batch=2"))]
# All run on 3 devices, where shards are uneven.
ON_EVERY_COUNT = {"default, batch 50", "gp", "clip", "conditional", "own networks", "heads"}
ON_EVERY_COUNT |= {"usual", "in a kernel", "buffers", "batch norm", "batch norm in both"}
EXACT = [
    ("train.batch_size=40",),  # slices of 16, 16 and 8: with 4 devices, one has none
    ("parallel.micro_batch=3", "model.conditional=true", "log.gradients=true", *SMALL),
    ("parallel.micro_batch=4", "loss=clip", "train.critic_steps=1", *SMALL),
    ("parallel.micro_batch=4", "train.augment=[flip,color,shift]", own_loss("OneSided"), *SMALL),
    ("train.batch_size=12", net("generator", "Noisy"), net("critic", "Remembering")),
    ("parallel.micro_batch=4", "precision=bf16", *SMALL),
    ("parallel.micro_batch=4", "precision=fp16", *SMALL),
]
EXACT = [("parallel.exact=true", "threads=2", *overrides) for overrides in EXACT]
HALF = [(f"precision={precision}", "train.lr=1e-5", *SMALL) for precision in ("bf16", "fp16")]

single = cache(trace_of)


def with_bug(bug):
    forward = Objective.forward

    def local_mean(self, factor, batch):
        """A mean over each device's own samples, which is right for even shards only."""
        return forward(self, factor * (11 / 3) / batch.size, batch)

    statistics = "wgan.parallel.batch_norm._GlobalStatistics"
    return {
        "local means": mock.patch.object(Objective, "forward", local_mean),
        "local draws": mock.patch("wgan.core.objective.Dealer", lambda _: nullcontext()),
        "buffers that run on": mock.patch(
            "wgan.parallel.strategy.from_same_buffers", lambda _, x: x
        ),
        "local statistics": mock.patch(statistics, lambda _: nullcontext()),
        None: nullcontext(),
    }[bug]


def trace_with_bugs(context, tasks):
    traces = []
    for setup, bug in tasks:
        # The checks for drift and for late draws would notice a bug before the comparison does.
        setup = replace(setup, probe=replace(setup.probe, may_draw_later=False)) if bug else setup
        with with_bug(bug), mock.patch.object(verify, "check_weights") if bug else nullcontext():
            traces.append(verify.trace_run(setup.trainer(context)))
    return traces


def traces(mode, devices, tasks):
    def laid_out(setup):
        return setup.replace(parallel=setup.config.parallel.replace(name=mode, devices=devices))

    tasks = [(laid_out(probed(*overrides)), bug) for overrides, bug in tasks]
    if mode == "ddp":
        return in_workers(devices, trace_with_bugs, tasks)
    return trace_with_bugs(DistributedContext(), tasks)


@pytest.mark.parametrize("devices", [slow(2), 3, slow(4)])
@pytest.mark.parametrize("mode", ["dp", "ddp"])
def test_every_layout_trains_as_single_does(mode, devices):
    # (overrides of single, overrides of the others, tolerance)
    cases = [case for case in CASES if devices == 3 or case[0] in ON_EVERY_COUNT]
    rows = [(EXPERIMENTS[name], (*EXPERIMENTS[name], *extra), 1e-8) for name, extra in cases]
    rows += [(overrides, overrides, 0) for overrides in EXACT]
    rows += [(overrides, overrides, 0.02) for overrides in HALF if devices == 2]
    found = traces(mode, devices, [(overrides, None) for _, overrides, _ in rows])
    for (reference, overrides, tolerance), trace in zip(rows, found, strict=True):
        assert gap(single(*reference), trace) <= tolerance, overrides


@pytest.mark.parametrize(("name", "extra"), [case for case in CASES if case[1]])
def test_slices_on_one_device(name, extra):
    assert gap(single(*EXPERIMENTS[name]), trace_of(*EXPERIMENTS[name], *extra)) <= 1e-8


@pytest.mark.parametrize("mode", ["dp", "ddp"])
def test_the_bugs_would_be_caught(mode):
    plain_float32 = ("parallel.micro_batch=3", "train.batch_size=18", *SMALL)
    tasks = [(FP64, "local means"), (EXPERIMENTS["batch norm"], "local statistics")]
    tasks += [(EXPERIMENTS["usual"], "local draws")]
    tasks += [((*EXPERIMENTS["spectral norm"], "parallel.micro_batch=2"), "buffers that run on")]
    *buggy, rounded = traces(mode, 3, [*tasks, (plain_float32, None)])
    for (overrides, _), trace in zip(tasks, buggy, strict=True):
        assert gap(single(*overrides), trace) > 1e-3
    assert gap(single(*plain_float32), rounded) > 0  # equal bits are exact mode's doing


def whole_and_resumed(context, setups):
    def weights(setup, resume_at):
        gan = setup.gan(context)
        while gan.iteration < 4:
            if gan.iteration == resume_at:
                gan = setup.gan(context, gan.state_dict())
            gan.step()
        assert isinstance(gan.critic.strategy.parallel, DistributedDataParallel)
        return dict(state_dicts.tensors(gan.state_dict()))

    return [gap(weights(setup, None), weights(setup, 2)) for setup in setups]


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [3, 4])
def test_a_resume_under_ddp_has_the_same_bits(ranks):
    cases = [
        (),
        ("parallel.micro_batch=2", *SMALL),
        ("model.generator.norm=batch", *SMALL),
        ("model.conditional=true", net("critic", "Heads")),
    ]
    setups = [probed("parallel=ddp", *case) for case in cases]
    assert in_workers(ranks, whole_and_resumed, setups) == [0] * len(cases)


@pytest.mark.parametrize("norm", ["none", "batch"])
def test_dp_adds_gradients_in_one_order_whichever_replica_finishes_first(norm):
    def gradients(first):
        gan = gan_of("parallel=dp", "parallel.devices=3", f"model.generator.norm={norm}", *SMALL)

        def count_up(index):
            """Autograd begins with the highest node number, and each thread counts its own."""
            for _ in range(5000 * (index == first)):
                torch.ones((), requires_grad=True).exp()

        gan.layout.run_in_threads([partial(count_up, index) for index in range(3)])
        gan.step()
        return {name: weight.grad for name, weight in gan.networks.named_parameters()}

    expected = gradients(first=0)
    assert [gap(expected, gradients(first)) for first in (1, 2)] == [0, 0]


def test_without_slices_these_networks_would_differ():
    for name in "in a kernel", "buffers", "mixing", "a mixing loss":
        setup = probed(*EXPERIMENTS[name])
        setup = replace(setup, probe=replace(setup.probe, sliced=False))
        whole = setup.replace(parallel=setup.config.parallel.replace(micro_batch=None))
        assert gap(*(verify.trace_run(p.trainer()) for p in (setup, whole))) > 1e-6, name


def test_dp_runs_real_replicas_in_lasting_threads():
    seen = []

    class Spy(torch.nn.Linear):
        def forward(self, x):
            seen.append((threading.current_thread(), self.weight.is_leaf))
            meeting.wait(60)
            return super().forward(x), {"x": x}

    meeting, module = threading.Barrier(3), Spy(1, 1)
    parallel = dp.DataParallel(module, Layout((torch.device("cpu"),) * 3, 1, DistributedContext()))
    for _ in range(2):
        parallel(*[(torch.ones(1),)] * 3)[0].sum().backward()
    assert isinstance(parallel, torch.nn.DataParallel) and module.weight.grad == 6
    assert len({thread for thread, _ in seen}) == 3
    assert not any(leaf for _, leaf in seen)


@pytest.mark.parametrize("name", ["usual", "noise and mixing"])
def test_dps_replicas_run_random_networks_side_by_side(name):
    gan, meeting = gan_of(*EXPERIMENTS[name], "parallel=dp", "parallel.devices=3"), []
    barrier = threading.Barrier(3, lambda: meeting.append(1), timeout=60)

    def meet(*_):
        barrier.wait()

    gan.networks.generator.register_forward_pre_hook(meet)
    gan.step()
    assert len(meeting) == 2


def test_one_failing_replica_does_not_leave_the_others_waiting():
    gan = gan_of("parallel=dp", "model.generator.norm=batch", "train.batch_size=5")

    def fail_in_the_second(layer, inputs):
        if len(inputs[0]) == 2:
            raise ValueError("the real cause")

    gan.networks.generator.register_forward_pre_hook(fail_in_the_second)
    with pytest.raises(ValueError, match="the real cause"):
        gan.step()


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1e9])
def test_exact_mode_never_wraps_around(value):
    gan = gan_of("parallel.exact=true")
    gan.critic.weights[0].register_hook(lambda gradient: gradient + value)
    gan.critic.strategy.backward(gan.sampler.for_critic(0, 0), gan.critic.one)
    assert all(weight.grad.isnan().all() for weight in gan.critic.weights)
