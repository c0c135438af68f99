"""Passes through copies of the networks and the loss, which find out how they may be trained.

A mistake in the user's code becomes an error here, before any run folder is written.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd
from torch.overrides import TorchFunctionMode

from wgan import UserError
from wgan.config import Config
from wgan.config.plan import ProbeResult
from wgan.core.objective import BoundCritic, Networks, Objective
from wgan.data.batch import Batch
from wgan.data.dataset import DataInfo
from wgan.losses import Terms
from wgan.networks.build import ROLES, Adapter, copy_of, example
from wgan.system.seeding import global_state, seed_globals

Inputs = tuple[Tensor | None, ...]  # each with a row for each sample
Pass = Callable[..., Tensor]  # (module, *inputs) to a row for each sample


def probe(networks: Networks, config: Config, data: DataInfo, count: int) -> ProbeResult:
    """`count`: the samples in a pass."""
    unused_parameters = {
        role: _sometimes_unused(
            role, getattr(networks, role), example(role, config.model, data, 2), count
        )
        for role in ROLES
    }
    networks = _without_zero_weights(networks)
    z, labels = example("generator", config.model, data, count)
    x, _ = example("critic", config.model, data, count)
    if config.log.gradients:
        _require_called(networks.generator, z, labels)
        _require_called(networks.critic, x, labels)
    has_norms = any(batch_norms(getattr(networks, role)) for role in ROLES)
    critic_norms = batch_norms(networks.critic.network)
    for layer in networks.modules():
        if _is_batch_norm(layer):  # it mixes and writes, but the modes take care of it
            layer.eval().running_mean = torch.zeros(layer.num_features)
            layer.running_var = torch.ones(layer.num_features)

    pair = x, x.flip(3).square(), x[:, :1, :1, :1]  # real, fake, eps
    differentiates = _check_loss(copy_of(networks), config, pair, labels)
    if differentiates and critic_norms:
        raise UserError(
            f"the critic has BatchNorm (layer {critic_norms[0]}), which makes each score depend on "
            "the other samples, while the penalty is on each sample's own gradient. Use a norm "
            "over each sample: model.critic.norm=group, or nn.GroupNorm."
        )
    found = {
        "generator": _examine(networks.generator, Adapter.__call__, (z, labels)),
        "critic": _examine(networks.critic, Adapter.__call__, (x, labels)),
        # With a critic that has no habits of its own.
        "loss": _examine(_with_plain_critic(networks, data), _both_costs, (*pair, None)),
    }
    critic = found["critic"]

    def agrees(channels_last: bool) -> bool:
        tuned = copy_of(networks)
        tuned.tune(channels_last, one_pass=False)
        run = partial(_critics_gradients, second=differentiates)
        return _gives(_outputs(networks, run, (x, labels)), tuned, run, (x, labels), 1e-2)

    # Random numbers fill a tensor in memory order, so the layout would change their places.
    channels_last = networks.critic.shipped or (
        not (critic.random or critic.faults) and agrees(True)
    )
    return ProbeResult(
        random=any(behaviour.random for behaviour in found.values()),
        reasons=tuple(f"the {who} {what}" for who in found for what in found[who].reasons),
        faults=tuple(f"the {who} {what}" for who in found for what in found[who].faults),
        batch_norm=has_norms,
        shortcut=channels_last or (not critic.faults and agrees(False)),
        channels_last=channels_last,
        one_pass=not (critic.reasons or critic.faults or critic_norms),
        unused_parameters=unused_parameters,
    )


def batch_norms(network: nn.Module) -> list[str]:
    """The layers that normalise by the batch's statistics. Frozen ones do not."""
    return [name for name, layer in network.named_modules() if _is_batch_norm(layer)]


def unused_parameters_of(
    role: str, network: Adapter, x: Tensor, y: Tensor | None
) -> tuple[str, ...]:
    """The trainable weights that this input's output does not depend on."""
    subject = copy_of(network)
    # In a copy, a lambda that has captured `self` still reaches the original's weights.
    both = *subject.network.named_parameters(), *network.network.named_parameters()
    weights = {weight: name for name, weight in both if weight.requires_grad}
    output = subject(x, y)
    if not (weights and output.requires_grad):
        raise UserError(f"model.{role}: its output depends on no trainable weight.")
    try:
        gradients = torch.autograd.grad(output.sum(), list(weights), allow_unused=True)
    except RuntimeError as error:
        raise UserError(
            f"model.{role} cannot be differentiated. If its forward calls backward(), use "
            f"torch.autograd.grad there instead. PyTorch says: {error}"
        ) from None
    used = {n for n, grad in zip(weights.values(), gradients, strict=True) if grad is not None}
    return tuple(name for name in dict.fromkeys(weights.values()) if name not in used)


def _sometimes_unused(
    role: str, network: Adapter, two: tuple[Tensor, Tensor | None], count: int
) -> tuple[str, ...]:
    """The weights that one of two samples does not use. They get no decay while unused, so the
    answer must not depend on `count`: each pass holds copies of one sample."""
    x, y = two
    missed: list[str] = []
    for rows in [0] * count, [1] * count:
        seed_globals(0)
        missed += unused_parameters_of(role, network, x[rows], y if y is None else y[rows])
    return tuple(dict.fromkeys(missed))


class _Saturated(TorchFunctionMode):
    """Drives tanh and sigmoid to their bounds, where spectral norm undoes larger weights."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and getattr(func, "__name__", "") in ("tanh", "sigmoid", "hardtanh"):
            args = 1e6 * args[0], *args[1:]
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def output_range(generator: Adapter, z: Tensor, y: Tensor | None) -> tuple[float, float] | None:
    """(0, 1) or (-1, 1) if its last activation bounds it so. Its first weights may not show that,
    so it gets others, under which a bounded output is at its bounds."""
    subject, low, high = copy_of(generator), torch.inf, -torch.inf
    source = torch.Generator().manual_seed(0)
    for spread in 0.1, 0.3, 1.0, 1.0, 3.0, 3.0, 10.0:
        for weight in subject.parameters():
            weight.copy_(spread * torch.randn(weight.shape, generator=source))
        # The user's layers may not take such weights.
        with suppress(RuntimeError, ValueError), _Saturated():
            pixels = subject(z, y)
            pixels = pixels[pixels.isfinite()]
            low, high = min(low, float(pixels.min())), max(high, float(pixels.max()))
    if not 0.9 < high < 1.001:
        return None
    return (0, 1) if -0.001 < low < 0.1 else (-1, 1) if -1.001 < low < -0.9 else None


def require_capturable(networks: Networks, config: Config, batches: list[Batch]) -> None:
    """A graph replays operations, so nothing may read a tensor's values. On `meta` it has none."""
    meta, subject = torch.device("meta"), copy_of(networks).to("meta")
    try:
        with meta:
            for role, batch in zip(("critic", "generator"), batches, strict=True):
                Objective(subject, role, config).terms(batch.to(meta))
            with torch.no_grad():
                subject.loss.constrain(list(subject.critic.parameters()))
    except Exception as error:  # the user's code
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"compile=true cannot capture these networks and this loss ({cause}). They must not "
            "read a tensor's values, as .item(), .tolist() and `if tensor` do, and must keep "
            "their tensors in parameters and buffers. Or set compile=false."
        ) from None


def _is_batch_norm(layer: Any) -> TypeGuard[_BatchNorm]:
    return isinstance(layer, _BatchNorm) and (layer.training or not layer.track_running_stats)


@torch.no_grad()
def _without_zero_weights(networks: Networks) -> Networks:
    """A copy in which no weight that starts at 0 hides what lies behind it."""
    subject, source = copy_of(networks), torch.Generator().manual_seed(0)
    for weight in subject.parameters():
        if weight.requires_grad and not weight.any():
            weight.copy_(0.1 * torch.randn(weight.shape, generator=source))
    return subject


def _require_called(network: Adapter, x: Tensor, y: Tensor | None) -> None:
    network = copy_of(network)
    idle = {m for m in network.modules() if isinstance(m, _ConvNd) and m.bias is None}
    for layer in idle:
        layer.register_forward_pre_hook(lambda layer, _: idle.discard(layer))
    network(x, y)
    if idle:
        raise UserError(
            f"log.gradients=true watches each convolution's output, but {idle.pop()} has no bias "
            "and is never called as a layer. Call it, or turn log.gradients off."
        )


class _Spy(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.backward = self.grad = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.backward |= func in (Tensor.backward, torch.autograd.backward)
        self.grad |= func is torch.autograd.grad
        return func(*args, **(kwargs or {}))


def _costs(
    networks: Networks, real: Tensor, fake: Tensor, eps: Tensor, labels: Tensor | None
) -> Iterator[tuple[str, Terms]]:
    D = BoundCritic(networks, labels)
    yield "critic", networks.loss.critic(D, real.detach().clone(), fake.detach().clone(), eps)
    fake = fake.detach().requires_grad_().clone()
    yield "generator", networks.loss.generator(D, real.detach().clone(), fake)


def _both_costs(networks: Networks, *inputs: Any) -> Tensor:
    return torch.stack([terms["cost"] for _, terms in _costs(networks, *inputs)], 1)


def _critics_gradients(networks: Networks, x: Tensor, y: Tensor | None, second: bool) -> Tensor:
    """Its scores, and its weights' gradient, also through a penalty if `second`."""
    D, weights = BoundCritic(networks, y), networks.critic.parameters()
    scores, slope = D.with_gradient(x) if second else (D(x), x)
    trained = [weight for weight in weights if weight.requires_grad]
    found = torch.autograd.grad(
        scores.sum() + slope.square().sum(), trained, materialize_grads=True
    )
    return torch.cat([part.flatten() for part in (scores, *found)])


def _with_plain_critic(networks: Networks, data: DataInfo) -> Networks:
    """Smooth, so that a loss's gradients differ between samples."""
    pixels = torch.Size(data.shape).numel()
    plain = nn.Sequential(nn.Linear(pixels, 4), nn.Tanh(), nn.Linear(4, 1))
    critic = Adapter(plain, (pixels,), (), shipped=False)
    return Networks(critic, critic, networks.loss)


def _check_loss(
    networks: Networks, config: Config, inputs: tuple[Tensor, Tensor, Tensor], y: Tensor | None
) -> bool:
    """Returns whether the loss takes a gradient of the critic."""
    name, count = f"loss {config.loss.name}", len(inputs[0])
    with _Spy() as in_critic:
        networks.score(inputs[0], y)
    spy, failure = _Spy(), None
    try:
        with spy:
            results = list(_costs(networks, *inputs, y))
    except Exception as error:  # the user's code
        failure = UserError(f"{name} fails on {count} samples: {type(error).__name__}: {error}")
    if spy.backward and not in_critic.backward:
        raise UserError(
            f"{name} calls backward(), which adds to the real weights' gradients. Return the "
            "cost, and take inner gradients with D.input_gradient(x) or torch.autograd.grad."
        )
    if failure:
        raise failure
    for role, terms in results:
        if not isinstance(terms, dict) or "cost" not in terms:
            raise UserError(f'{name}: {role}() must return a dict, as {{"cost": ...}}.')
        for key, term in terms.items():
            if not isinstance(term, Tensor) or term.shape != (count,):
                got = f"shape {tuple(term.shape)}" if isinstance(term, Tensor) else "no tensor"
                raise UserError(
                    f"{name}: each term of {role}() must have one value for each sample, shape "
                    f"({count},) here, but {key!r} has {got}. Leave the mean to the trainer."
                )
        if not terms["cost"].requires_grad:
            raise UserError(f"{name}: the cost of {role}() does not depend on the networks.")
        try:
            terms["cost"].sum().backward()
        except RuntimeError as error:
            how = "the penalty differentiates it twice" if spy.grad else "it is differentiated"
            raise UserError(
                f"model.critic: {how}, which fails: {error}. Replace that layer, or use loss=clip."
            ) from None
    return spy.grad and not in_critic.grad


@dataclass
class _Behaviour:
    random: bool = False
    reasons: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def _examine(module: nn.Module, run: Pass, inputs: Inputs) -> _Behaviour:
    behaviour, subject = _Behaviour(), copy_of(module)
    seed_globals(0)
    state = global_state()
    with _Spy() as spy:
        output = run(subject, *inputs)
    if spy.backward:
        behaviour.faults.append(
            "calls backward() in forward, which adds to the real weights' gradients. "
            "Use torch.autograd.grad."
        )
    else:
        output.sum().backward()  # so that backward hooks write their buffers too
    if global_state() != state:  # the output may not show it yet
        behaviour.random = True
        behaviour.reasons.append("draws random numbers")

    before = dict(module.named_buffers())
    for name, buffer in subject.named_buffers():
        # A write counts though it left the value as it was, as a settled spectral norm's does.
        if name not in before or buffer._version > 1 or not torch.equal(buffer, before[name]):
            behaviour.reasons.append(
                f"writes {name.removeprefix('network.').removeprefix('loss.')}"
            )
            break
    for name, buffer in before.items():
        subject.get_buffer(name).data = buffer.clone()
    seed_globals(0)
    numbers, again = _plain_numbers(subject), run(subject, *inputs)
    if counters := sorted(name for name, _ in _plain_numbers(subject) - numbers):
        behaviour.faults.append(
            f"counts in the plain attribute {counters[0]}. Keep it in a buffer."
        )
    elif not torch.allclose(output, again, 0, 0, equal_nan=True):
        behaviour.faults.append(
            "gives another result each time, from the same weights, buffers and seeds. Keep its "
            "state in buffers, and draw from the global generators, without the clock."
        )
    elif not behaviour.random and _mixes(module, run, inputs, output.detach()):
        behaviour.reasons.append("mixes samples")
    return behaviour


def _plain_numbers(module: nn.Module) -> set[tuple[str, float]]:
    pairs = (pair for layer in module.modules() for pair in vars(layer).items())
    return {(name, value) for name, value in pairs if isinstance(value, int | float)}


def _mixes(module: nn.Module, run: Pass, inputs: Inputs, output: Tensor) -> bool:
    """Whether a sample's result depends on the other samples in its pass, or on their number."""
    for kept in 0, -1:
        others = tuple(x if x is None else _changed(x, kept) for x in inputs)
        # In the same place of the same shape, its arithmetic is the same to the last bit.
        if not torch.allclose(output[kept], _outputs(module, run, others)[kept], 1e-6, 1e-8, True):
            return True
    half = len(output) // 2
    later = tuple(x if x is None else x[half:] for x in inputs)
    return not _gives(output[half:], module, run, later)


def _changed(x: Tensor, kept: int) -> Tensor:
    others = 0.5 - 2 * x.roll(1, 0) if x.is_floating_point() else x[kept].expand_as(x).clone()
    others[kept] = x[kept]
    return others


def _outputs(module: nn.Module, run: Pass, inputs: Inputs) -> Tensor:
    seed_globals(0)
    return run(copy_of(module), *inputs).detach()


def _gives(
    expected: Tensor, module: nn.Module, run: Pass, inputs: Inputs, share: float = 1e-4
) -> bool:
    try:
        found = _outputs(module, run, inputs)
    except Exception:  # the user's code, which has worked on the first pass
        return False
    return bool((found - expected).abs().max() <= share * (expected.abs().max() + 1e-2))
