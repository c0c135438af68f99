"""`compile=true`: a pass and its backward as one compiled graph, and on a GPU one CUDA graph.

`torch.compile` cannot differentiate twice, and may drop the penalty's gradient without a word.
So the eager pass is traced through both of its backwards first, and that flat graph is compiled.
"""

import os
import shutil
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

from wgan.errors import UserError
from wgan.losses import Terms


def require_compiler(device: torch.device) -> None:
    """Inductor builds C++ kernels for a CPU, and Triton builds its GPU launchers in C."""
    variable, usual = ("CC", "gcc") if device.type == "cuda" else ("CXX", "g++")
    compiler = os.environ.get(variable, "clang++" if sys.platform == "darwin" else usual)
    if shutil.which(compiler) is None:
        raise UserError(
            f"compile=true needs a compiler, and {compiler} was not found. Install one, "
            f"name it in the {variable} environment variable, or set compile=false."
        )


class CompiledShare(nn.Module):
    """Stands in for a `Share`. Its backward hands out the gradients that its forward computed."""

    def __init__(self, share: nn.Module, weights: list[nn.Parameter]) -> None:
        super().__init__()
        self.share, self.weights = share, weights
        self.graphs: dict[int, Callable[..., Any]] = {}

    def forward(self, factor: Tensor, *batch: Tensor) -> tuple[Tensor, Terms]:
        state = dict(self.share.named_parameters()) | dict(self.share.named_buffers())
        inputs = (list(state.values()), factor, list(batch))
        samples = len(batch[0])
        if samples not in self.graphs:
            self.graphs[samples] = self._compile(state, factor, batch)
        torch.compiler.cudagraph_mark_step_begin()
        with torch.no_grad():
            objective, terms, gradients = self.graphs[samples](*inputs)
        # The next replay of a CUDA graph overwrites its outputs, so nothing keeps them uncopied.
        terms = {name: term.clone() for name, term in terms.items()}
        return _Known.apply(objective, gradients, *self.weights), terms

    def _compile(
        self, state: dict[str, Tensor], factor: Tensor, batch: tuple[Tensor, ...]
    ) -> Callable[..., Any]:
        names = {tensor: name for name, tensor in state.items()}

        def step(tensors: list[Tensor], factor: Tensor, batch: list[Tensor]) -> Any:
            named = dict(zip(state, tensors, strict=True))
            objective, terms = torch.func.functional_call(self.share, named, (factor, *batch))
            trained = [named[names[weight]] for weight in self.weights]
            return objective.detach(), terms, torch.autograd.grad(objective.sum(), trained)

        # Tracing really runs the step, which must not count in the running statistics.
        copies = [t.detach().clone().requires_grad_(t.requires_grad) for t in state.values()]
        graph = make_fx(step)(copies, factor, list(batch))
        # The trace has a view wherever the eager strides allowed one, and the compiler's may not.
        for node in graph.graph.nodes:
            if node.target in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default):
                node.target = torch.ops.aten.reshape.default
        graph.recompile()
        mode = "reduce-overhead" if factor.is_cuda else None
        return torch.compile(graph, mode=mode, dynamic=False, fullgraph=True)


class _Known(torch.autograd.Function):
    """Ties a value to weights whose gradients are known, so that DDP's hooks see them arrive."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: list[Tensor], *weights: Tensor) -> Tensor:
        ctx.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(ctx.gradients, incoming[0])
