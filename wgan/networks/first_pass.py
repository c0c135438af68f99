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
    calls: int | None  # how far the pass got, or None if it ran through and gave the wrong shape
    message: str
    problem: str  # the message's part that names the sizes
    hint: str | None


@dataclass(frozen=True)
class FirstPass:
    role: str
    network: nn.Module
    images: Shape  # the data's C×H×W
    told: Collection[str]  # the keywords that the network's class got

    def adapter(self, x: Tensor, labels: Tensor | None) -> Adapter:
        """Run the network on an example input, in each shape that it may take."""
        takes_labels = self._check_arguments(labels)
        labels, count, failures = labels if takes_labels else None, len(x), []
        other_shape = (x.shape[1], 1, 1) if self.role == "generator" else (x[0].numel(),)
        for takes in tuple(x.shape[1:]), other_shape:
            given = f"an input of shape {as_text(count, *takes)}"
            given += "" if labels is None else " and its labels"
            try:
                with hints.CallSpy() as spy:
                    output = _try(self.network, x.reshape(count, *takes), labels)
            except Exception as error:  # the user's code
                message = f"{self._name} fails on {given}:\n{user_code.describe(error)}"
                hint = hints.CUDA_HINT if spy.cuda else None
                failures.append(_Failure(takes, spy.calls, message, str(error), hint))
                continue
            if self._fits(output, count):
                gives = self.images if self.role == "generator" else ()
                adapter = Adapter(self.network, takes, gives, shipped=False)
                adapter.takes_labels = takes_labels
                adapter.score_map = () if gives else _map_sides(scores_in(output))
                return adapter
            failures = [self._misfit(output, count, takes, given, labels is not None)]
            break
        raise self._error(failures, count, labels)

    @property
    def _name(self) -> str:
        return type(self.network).__name__

    def _check_arguments(self, labels: Tensor | None) -> bool:
        """Check `forward`'s signature. Return False for a critic that does without the labels."""
        if isinstance(self.network, torch.jit.ScriptModule):  # it has no Python signature
            return True
        forward, where = self.network.forward, f"model.{self.role}: {self._name}.forward"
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
            if self.role == "critic":
                return False
            raise UserError(
                f"{where} takes no labels, which model.conditional=true passes as a second "
                "argument. Add that argument, or train without labels."
            ) from None
        is_option = isinstance(signature.parameters[second].default, bool | float)
        return self.role == "generator" or not is_option

    def _fits(self, output: Any, count: int) -> bool:
        output = output if self.role == "generator" else scores_in(output)
        if not isinstance(output, Tensor):
            return False
        first, *rest = output.shape or (1,)  # `squeeze` turns a single score into a scalar
        if self.role == "generator":
            return first == count and tuple(rest) in (self.images, (math.prod(self.images),))
        return first == count and (rest in ([], [1], [1, 1]) or (len(rest), rest[0]) == (3, 1))

    def _misfit(
        self, output: Any, count: int, takes: Shape, given: str, labelled: bool
    ) -> _Failure:
        wanted = f"{as_text(count, *self.images)} or {as_text(count, math.prod(self.images))}"
        if self.role == "critic":
            output, wanted = scores_in(output), f"{count}, {count}×1 or a map {count}×1×H×W"
        got, hint = f"a {type(output).__name__}", None
        if isinstance(output, Tensor):
            got = as_text(*output.shape)
            if self.role == "critic" and output.numel() == 1:
                of_more = scores_in(self._output((count + 1, *takes), labelled))
                if isinstance(of_more, Tensor) and of_more.numel() == 1:
                    hint = hints.MEAN_HINT
            elif self.role == "generator" and output.dim() == 4 and len(output) == count:
                differs = {"channels": output.shape[1] != self.images[0]}
                differs["size"] = output.shape[2:] != self.images[1:]
                if not any(differs[keyword] for keyword in differs if keyword in self.told):
                    hint = hints.SIZE_HINT
        message = f"for {given} it must return {wanted}, but {self._name} returns {got}."
        return _Failure(takes, None, message, got, hint)

    def _error(self, failures: list[_Failure], count: int, labels: Tensor | None) -> UserError:
        """Report the failure whose cause is found, or else the one whose pass got furthest."""
        failures = sorted(failures, key=lambda failure: -(failure.calls or 0))
        for failure in failures:
            works = partial(self._works, labels is not None, failure.calls is not None)
            search = hints.ShapeSearch(
                works, count, failure.takes, self.images, self.told, failure.problem
            )
            size = search.latent_size if self.role == "generator" else search.image_size
            if hint := failure.hint or search.batch_size() or size():
                return UserError(f"model.{self.role}: {failure.message}\n{hint}")
        return UserError(f"model.{self.role}: {failures[0].message}")

    def _output(self, shape: Shape, labelled: bool) -> Any:
        """Return the network's output for a random input, or None if it fails."""
        labels = [torch.zeros(shape[0], dtype=torch.int64)] if labelled else []
        with suppress(Exception), torch.no_grad():  # the user's code
            return self.network(torch.rand(shape), *labels)
        return None

    def _works(self, labelled: bool, has_raised: bool, shape: Shape) -> bool:
        output = self._output(shape, labelled)
        if self.role == "generator" and has_raised:  # its images may have the wrong size as well
            return isinstance(output, Tensor) and output.shape[:1] == shape[:1]
        return self._fits(output, shape[0])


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
