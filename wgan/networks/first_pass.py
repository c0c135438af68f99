"""Tries a user's network, to find the shapes that it takes and gives, or why it fails."""

import inspect
import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from wgan import UserError
from wgan.networks import hints
from wgan.networks.adapter import Adapter, Shape, as_text, scores_in
from wgan.system import user_code


@dataclass(frozen=True)
class _Failure:
    takes: Shape
    raised: bool  # if not, the pass returned the wrong shape
    calls: int  # into torch, which shows how far the pass got
    message: str
    problem: str  # the exception's text or the wrong shape, whose numbers the hints try
    hint: str | None


def adapter_for(
    role: str,
    network: nn.Module,
    example: tuple[Tensor, Tensor | None],
    images: Shape,
    keywords: Collection[str],
) -> Adapter:
    """Adapt a user's network, by running it on an example input and its labels."""
    x, labels = example
    takes_labels = _check_arguments(role, network, labels)
    adapter = _FirstPass(role, network, labels if takes_labels else None, images, keywords).run(x)
    adapter.takes_labels = takes_labels
    return adapter


@dataclass(frozen=True)
class _FirstPass:
    role: str
    network: nn.Module
    labels: Tensor | None
    images: Shape  # the data's C×H×W
    keywords: Collection[str]  # those that the network's class was built with

    def run(self, x: Tensor) -> Adapter:
        """Try each shape that the network may take, and raise an error if none works."""
        count, failures = len(x), []
        other_shape = (x.shape[1], 1, 1) if self.role == "generator" else (x[0].numel(),)
        for takes in tuple(x.shape[1:]), other_shape:
            given = f"an input of shape {as_text(count, *takes)}"
            given += "" if self.labels is None else " and its labels"
            try:
                with hints.CallSpy() as spy:
                    output = _try(self.network, x.reshape(count, *takes), self.labels)
            except Exception as error:  # the user's code
                message = f"{self._name} fails on {given}:\n{user_code.describe(error)}"
                hint = hints.CUDA_HINT if spy.cuda else None
                failures.append(_Failure(takes, True, spy.calls, message, str(error), hint))
                continue
            if self._fits(output, count):
                gives = self.images if self.role == "generator" else ()
                adapter = Adapter(self.network, takes, gives, shipped=False)
                adapter.score_map = () if gives else _map_sides(scores_in(output))
                return adapter
            failures = [self._wrong_shape(output, count, takes, given)]
            break
        raise self._error(failures, count)

    @property
    def _name(self) -> str:
        return type(self.network).__name__

    def _fits(self, output: Any, count: int) -> bool:
        output = output if self.role == "generator" else scores_in(output)
        if not isinstance(output, Tensor):
            return False
        first, *rest = output.shape or (1,)  # `squeeze` turns a single score into a scalar
        if self.role == "generator":
            return first == count and tuple(rest) in (self.images, (math.prod(self.images),))
        return first == count and (rest in ([], [1], [1, 1]) or (len(rest), rest[0]) == (3, 1))

    def _wrong_shape(self, output: Any, count: int, takes: Shape, given: str) -> _Failure:
        wanted = f"{as_text(count, *self.images)} or {as_text(count, math.prod(self.images))}"
        if self.role == "critic":
            output, wanted = scores_in(output), f"{count}, {count}×1 or a map {count}×1×H×W"
        got, hint = f"a {type(output).__name__}", None
        if isinstance(output, Tensor):
            got = as_text(*output.shape)
            if self.role == "critic" and output.numel() == 1:
                of_more = scores_in(self._output((count + 1, *takes)))
                if isinstance(of_more, Tensor) and of_more.numel() == 1:
                    hint = hints.MEAN_HINT
            elif self.role == "generator" and output.dim() == 4 and len(output) == count:
                differs = {"channels": output.shape[1] != self.images[0]}
                differs["size"] = output.shape[2:] != self.images[1:]
                if not any(differs[keyword] for keyword in differs if keyword in self.keywords):
                    hint = hints.SIZE_HINT
        message = f"for {given} it must return {wanted}, but {self._name} returns {got}."
        return _Failure(takes, False, 0, message, got, hint)

    def _error(self, failures: list[_Failure], count: int) -> UserError:
        """Report the failure whose cause is found, or else the one whose pass got furthest."""
        failures = sorted(failures, key=lambda failure: -failure.calls)
        for failure in failures:
            works = partial(self._works, failure.raised)
            search = hints.ShapeSearch(
                works, count, failure.takes, self.images, self.keywords, failure.problem
            )
            size = search.latent_size if self.role == "generator" else search.image_size
            if hint := failure.hint or search.batch_size() or size():
                return UserError(f"model.{self.role}: {failure.message}\n{hint}")
        return UserError(f"model.{self.role}: {failures[0].message}")

    def _output(self, shape: Shape) -> Any:
        """Return the network's output for a random input, or None if it fails."""
        labels = [] if self.labels is None else [self.labels.new_zeros(shape[0])]
        with suppress(Exception), torch.no_grad():  # the user's code
            return self.network(torch.rand(shape), *labels)
        return None

    def _works(self, has_raised: bool, shape: Shape) -> bool:
        output = self._output(shape)
        if self.role == "generator" and has_raised:  # its images may have the wrong size as well
            return isinstance(output, Tensor) and output.shape[:1] == shape[:1]
        return self._fits(output, shape[0])


def _check_arguments(role: str, network: nn.Module, labels: Tensor | None) -> bool:
    """Check `forward`'s signature. Return False for a critic that does without the labels."""
    if isinstance(network, torch.jit.ScriptModule):  # it has no Python signature
        return True
    forward, where = network.forward, f"model.{role}: {type(network).__name__}.forward"
    if missing := hints.required_after(forward, 1 if labels is None else 2):
        raise UserError(
            f"{where} needs `{missing[0]}`, which the trainer does not pass. Give it a default"
            + (", or for labels set model.conditional=true." if labels is None else ".")
        )
    if labels is None:
        return True
    signature = inspect.signature(forward)
    try:
        *_, second = signature.bind_partial(None, None).arguments
    except TypeError:
        if role == "critic":
            return False
        raise UserError(
            f"{where} takes no labels, which model.conditional=true passes as a second "
            "argument. Add that argument, or train without labels."
        ) from None
    is_option = isinstance(signature.parameters[second].default, bool | float)
    return role == "generator" or not is_option


def _map_sides(scores: Tensor) -> Shape:
    """Return the height and width of a map of scores, or () for one score for each sample."""
    return tuple(scores.shape[2:]) if scores.shape[1:].numel() > 1 else ()


def _try(network: nn.Module, x: Tensor, labels: Tensor | None) -> Any:
    """Run the network once with gradients enabled, and restore its buffers afterwards.

    A frozen parameter that it writes, as in a hand-written spectral norm, becomes a buffer.
    """
    buffers = {n: b.clone() for n, b in network.named_buffers() if not nn.parameter.is_lazy(b)}
    frozen = {n: w.clone() for n, w in network.named_parameters() if not w.requires_grad}
    try:
        x = x.clone().requires_grad_().clone()
        with torch.enable_grad():
            return network(x) if labels is None else network(x, labels)
    finally:
        network.zero_grad()
        for name, before in frozen.items():
            if not torch.equal(network.get_parameter(name), before):
                path, _, leaf = name.rpartition(".")
                delattr(layer := network.get_submodule(path), leaf)
                layer.register_buffer(leaf, before)
        for name, before in buffers.items():
            network.get_buffer(name).data = before
