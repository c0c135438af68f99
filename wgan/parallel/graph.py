"""A whole iteration as one graph, whose inputs are the batches and learning rates.

On a GPU that is a CUDA graph, which needs no compiler. On a CPU the iteration is traced through all
of its backward passes, and that flat graph is compiled. `torch.compile` on the iteration itself
cannot differentiate twice, and may silently drop the penalty's gradient.
"""

import gc
import os
import shutil
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from wgan import UserError
from wgan.parallel.devices import Layout
from wgan.system import kernel_launches


def require_compiler() -> None:
    """Check for the C++ compiler that a graph needs on a CPU."""
    usual = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    if shutil.which(compiler := os.environ.get("CXX", usual)) is None:
        raise UserError(
            f"compile=true needs a compiler on a CPU, and {compiler} was not found. Install one, "
            "name it in the CXX environment variable, or set compile=false."
        )


class Graph:
    """Captures `function` at the first call, and replays it.

    The next call overwrites its result.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        state: Callable[[], dict[str, Tensor]],
        layout: Layout,
    ) -> None:
        """`state` gives every tensor that `function` changes in place."""
        self.function, self.state = function, state
        self.device, self.context = layout.device, layout.context
        self.replay: Callable[[], Any] | None = None
        self.obstacle: str | None = None  # why the capture failed, so that calls run eagerly
        self.context.graphs.add(self)

    def __call__(self, *inputs: Any) -> Any:
        if self.replay is None:
            self.inputs = tree_map(self._static, inputs)
            self.replay = self._capture()
        for static, value in zip(tree_leaves(self.inputs), tree_leaves(inputs), strict=True):
            if isinstance(value, Tensor):
                static.copy_(value)
            elif value is not None:
                static.fill_(value)
        return self.replay()

    def free(self) -> None:
        self.replay = None

    def _static(self, value: Any) -> Any:
        if isinstance(value, float):  # CUDA's fused Adam takes its lr in float32 only
            dtype = torch.float64 if self.device.type == "cpu" else torch.float32
            return torch.full((), value, dtype=dtype, device=self.device)
        return None if value is None else value.clone()

    def _capture(self) -> Callable[[], Any]:
        """Capture the iteration.

        That really runs some iterations, so the state is restored after.
        """
        before = {name: tensor.clone() for name, tensor in self.state().items()}
        iterate = partial(self.function, *self.inputs)
        if self.device.type == "cuda":
            try:
                replay = _as_cuda_graph(iterate)
            except _Uncapturable as cause:
                replay, self.obstacle = iterate, str(cause)
        else:
            iterate()  # this creates the optimisers' state
            with self.context.in_step(False):  # compiling can take minutes
                replay = _as_compiled_trace(iterate, self.state)
                replay()  # the first call compiles
        with torch.no_grad():
            for name, tensor in self.state().items():
                # A moment that the optimiser has only just made starts at 0.
                tensor.copy_(before[name]) if name in before else tensor.zero_()
        return replay


class _Uncapturable(Exception):
    """The iteration works, but not in a CUDA graph."""


def _as_cuda_graph(iterate: Callable[[], Any]) -> Callable[[], Any]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    gc.collect()  # freeing an earlier run's graph during the capture would corrupt it
    try:
        with torch.cuda.stream(stream), kernel_launches.cheap(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")
            iterate()  # for the optimisers' state, cuDNN's plans and NCCL's connections
            if _synchronizes(iterate):
                raise _Uncapturable(
                    "the networks or the loss wait for the GPU, as torch.tensor(...) and a list "
                    "of indices do"
                )
            try:
                # NCCL's watchdog queries events from its thread, which a global capture forbids.
                with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                    outputs = iterate()
            except RuntimeError as error:  # the same iteration has just run without a graph
                cause = str(error.__context__ or error).partition("\n")[0]
                raise _Uncapturable(f"CUDA cannot capture it ({cause})") from None
    finally:
        torch.cuda.current_stream().wait_stream(stream)

    def replay() -> Any:
        graph.replay()
        return outputs

    return replay


def _synchronizes(iterate: Callable[[], Any]) -> bool:
    """Run an iteration to its end, and return whether the host waited for the GPU."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as seen:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            iterate()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return any("called a synchronizing" in str(warning.message) for warning in seen)


def _as_compiled_trace(
    iterate: Callable[[], Any], state: Callable[[], dict[str, Tensor]]
) -> Callable[[], Any]:
    aten = torch.ops.aten
    with _Traceable():
        traced = make_fx(lambda: iterate(), {aten._fused_adamw_.tensor_lr: _adamw})()
    for node in reversed(traced.graph.nodes):
        if getattr(node.target, "namespace", None) == "profiler":
            traced.graph.erase_node(node)
        # The trace has a view wherever the eager strides allowed one, and the compiler's may not.
        elif node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
    changed = _return_changes(traced, state())
    compiled = torch.compile(traced, dynamic=False, fullgraph=True)

    @torch.no_grad()
    def replay() -> Any:
        outputs, values = compiled()
        torch._foreach_copy_(changed, values)
        return outputs

    return replay


def _return_changes(traced: GraphModule, state: dict[str, Tensor]) -> list[Tensor]:
    """Rewrite the graph to work on copies of the state and to return them.

    The compiler fails on a graph that changes so many of its inputs. This function returns the
    state's tensors, in the order of those outputs.
    """
    graph, by_address = traced.graph, {tensor.data_ptr(): tensor for tensor in state.values()}
    copies: dict[int, Node] = {}
    for node in [node for node in graph.nodes if node.op == "get_attr"]:
        address = getattr(traced, node.target).data_ptr()
        if address in copies:
            node.replace_all_uses_with(copies[address])
        elif address in by_address:
            with graph.inserting_after(node):
                copies[address] = copy = graph.call_function(torch.ops.aten.clone.default, (node,))
            node.replace_all_uses_with(copy, lambda user: user is not copy)  # noqa: B023
    output = graph.output_node()
    output.args = ((output.args[0], list(copies.values())),)
    traced.recompile()
    return [by_address[address] for address in copies]


def _adamw(*lists: list[Tensor], lr: Tensor, **settings: Any) -> None:
    """torch's fused AdamW in plain operations, since the compiler does not know that kernel."""
    beta1, beta2, eps, decay = (settings[k] for k in ("beta1", "beta2", "eps", "weight_decay"))
    weights, gradients, means, squares, _, steps = lists
    for weight, gradient, mean, square, step in zip(
        weights, gradients, means, squares, steps, strict=True
    ):
        mean.lerp_(gradient, 1 - beta1)
        square.lerp_(gradient * gradient, 1 - beta2)
        size = (square / (1 - beta2 ** step.double())).sqrt() + eps
        weight.mul_(1 - lr * decay).sub_(lr / (1 - beta1 ** step.double()) * mean / size)


class _Traceable(TorchFunctionMode):
    """Refuses `.data = ...`, which a trace would drop, and keeps a learning rate a tensor."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func == Tensor.data.__set__:  # type: ignore[attr-defined]
            raise UserError(
                "compile=true cannot trace this run on a CPU, since it assigns to a tensor's "
                ".data. Assign to the buffer itself, or leave compile=true out."
            )
        # On a CPU, torch's RMSprop would convert the learning rate to a float.
        if func is torch._foreach_addcdiv_ and isinstance(kwargs.get("value"), Tensor):
            weights, gradients, sizes = args
            return func(weights, torch._foreach_mul(gradients, kwargs["value"]), sizes)
        return func(*args, **kwargs)
