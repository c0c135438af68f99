"""Whole steps on a stand-in accelerator with two devices: python -m tests.parallel.stand_in

It reads cases as JSON, and writes each one's error or null. Its tensors have a device and no
values, and an operation on two devices raises as a GPU's does. It needs a process of its own.
"""

import json
import sys
from contextlib import nullcontext
from unittest import mock

import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode

from tests.harness import probed, subset
from wgan.core import sampler
from wgan.core.build import build_networks
from wgan.core.gan import Gan
from wgan.parallel import dp
from wgan.parallel.context import DistributedContext
from wgan.parallel.devices import Layout

NAME = "standin"


class Backend(backend_registration._DummyBackendModule):
    def device_count(self):
        return 2

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


class AllFake(TorchDispatchMode):
    """FakeTensorMode would really copy a real tensor to the device."""

    def __init__(self, fakes):
        super().__init__()
        self.fakes = fakes

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._to_copy.default and not isinstance(args[0], FakeTensor):
            args = (self.fakes.from_tensor(args[0]),)
        return func(*args, **(kwargs or {}))


def register_autocast():
    """Dense layers cast, as on a GPU, and our convolutions do so themselves."""
    key = "AutocastPrivateUse1"

    def linear(*tensors):
        half = torch.get_autocast_dtype(NAME)
        with torch.autocast(NAME, enabled=False):
            return torch.nn.functional.linear(*(t if t is None else t.to(half) for t in tensors))

    others, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, key)
    aten.impl("linear", linear, key)
    return others, aten


def move(module, *where, memory_format=None):
    """In place of `Module.to`, which cannot swap a fake weight's contents."""
    for layer in module.modules():
        for name, weight in layer.named_parameters(recurse=False):
            setattr(layer, name, torch.nn.Parameter(weight.to(*where), weight.requires_grad))
        for name, buffer in layer.named_buffers(recurse=False):
            setattr(layer, name, buffer.to(*where[: 1 + buffer.is_floating_point()]))
    return module


def planted(fault):
    broadcast = dp._Broadcast.apply
    return {
        "a CPU tensor": mock.patch.object(
            sampler.BatchSampler, "_floats", lambda _, x: torch.zeros(x.shape)
        ),
        "a wrong index": mock.patch.object(
            dp._Broadcast, "apply", lambda weight, devices: broadcast(weight, devices[:1] * 2)
        ),
        None: nullcontext(),
    }[fault]


def step(overrides, fault):
    setup = probed(*overrides)
    first, second = (torch.device(NAME, index) for index in (0, 1))
    # One device is the second, so that whatever goes to the default one is noticed.
    layout = {
        "single": Layout((second,), 1, DistributedContext()),
        "dp": Layout((first, second), 1, DistributedContext()),
        "ddp": Layout(
            (second,), 1, DistributedContext(rank=1, world_size=2, local_rank=1, local_size=2)
        ),
    }[setup.config.parallel.name]
    networks = build_networks(setup.config, subset().info)
    probe = setup.probe  # tune here, since `move` cannot change the memory format
    networks.tune(probe.channels_last, probe.one_pass, probe.generator_shortcut)
    with (
        FakeTensorMode(allow_non_fake_inputs=True) as fakes,
        AllFake(fakes),
        planted(fault),
        mock.patch.object(torch.nn.Module, "to", move),
        mock.patch("wgan.parallel.draws.generators_used", lambda *_: []),  # it needs real values
    ):
        gan = Gan(setup.config, setup.probe, subset(), networks, layout)
        gan.graph = None  # run what a graph would hold
        gan.step()
        assert {weight.device for weight in gan.networks.parameters()} == {layout.device}


def main():
    cases = json.load(sys.stdin)
    for overrides, _ in cases:
        probed(*overrides)
    backend_registration._setup_privateuseone_for_python_backend(NAME, Backend())
    torch.autograd.set_multithreading_enabled(False)
    Layout.run_in_threads = lambda self, calls: [
        call() for call in calls
    ]  # the mode is this thread's
    _libraries, errors = register_autocast(), []
    for case in cases:
        try:
            errors.append(step(*case))
        except Exception as error:
            errors.append(f"{type(error).__name__}: {error}")
    print(json.dumps(errors))


if __name__ == "__main__":
    main()
