"""`wgan export`: writes the generator to a file that works without this package."""

import io
import logging
import re
import sys
import traceback
import warnings
from contextlib import redirect_stderr
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import (
    ConstraintViolationError,
    GuardOnDataDependentSymNode,
    is_concrete_int,
)
from torch.overrides import TorchFunctionMode

from wgan import UserError
from wgan.data.ranges import as_ranges, range_text
from wgan.saved import open_model
from wgan.system import console, user_code
from wgan.system.files import replace


def main(run: Path, trust: bool, out: Path) -> None:
    suffix = out.suffix.lower()
    if suffix not in (".pt2", ".onnx"):
        raise UserError(f"--out must end in .pt2 or .onnx: {out}")
    if suffix == ".onnx" and not (find_spec("onnx") and find_spec("onnxscript")):
        raise UserError('ONNX needs the extra: pip install ".[onnx]" in the clone. Or use .pt2.')
    model, _ = open_model(run, trust, "cpu", "--trust")

    count = max(2, model.slice_size or 2)
    example = {"latents": torch.zeros(count, model.latent_size)}
    if model.classes:
        example["labels"] = model.labels_of(torch.zeros(count, dtype=torch.int64))
    program = _traced(model.generator, example)
    content = _as_pt2(program) if suffix == ".pt2" else _as_onnx(program, list(example))
    replace(out, content)
    data, labels = model.data, " and labels N (int64)" if model.classes else ""
    units = f", which stands for {range_text(as_ranges(data.units))}" if data.units else ""
    console.out.info(
        f"Wrote {out}: latents N×{model.latent_size} (standard normal){labels} "
        f"to images N×{'×'.join(map(str, data.shape))} in [0, 1]{units}"
    )


def _traced(generator: nn.Module, example: dict[str, Tensor]) -> torch.export.ExportedProgram:
    batch = torch.export.Dim("batch")
    shapes = {name: {0: batch} for name in example}
    logging.getLogger("torch.fx.experimental.symbolic_shapes").setLevel(logging.ERROR)
    try:
        # On a failure, torch prints the graph that it has so far.
        with redirect_stderr(io.StringIO()), _LenSpy() as spy:
            return torch.export.export(generator, tuple(example.values()), dynamic_shapes=shapes)
    except Exception as error:  # torch.export raises many kinds of error
        raise UserError(_why_not_traced(error, spy.lines)) from None


class _LenSpy(TorchFunctionMode):
    """Records where `len(x)` fixes the batch size. torch's own error names no line."""

    lines = ""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__len__ and not self.lines and not is_concrete_int(args[0].shape[0]):
            stack = traceback.walk_stack(sys._getframe())
            inside = takewhile(lambda pair: pair[0].f_code is not _traced.__code__, stack)
            self.lines = user_code.format_frames(reversed(list(inside)))
        return func(*args, **(kwargs or {}))


def _why_not_traced(error: Exception, len_lines: str) -> str:
    if isinstance(error.__context__, ConstraintViolationError):
        start = "torch cannot export this generator with a free batch size:"
        if len_lines:
            return f"{start}\n{len_lines}Write x.shape[0], not len(x)."
        guard = "".join(str(error).splitlines()[1:2]).strip(" -").partition(". ")[0]
        return f"{start} {guard}. Its forward must not fix or branch on the batch size."
    cause = f"{user_code.lines_of(error)}{_first_line(error)}"
    if isinstance(error, GuardOnDataDependentSymNode):
        cause += "\nIts forward must not branch on values: use torch.where."
    return f"torch cannot export this generator:\n{cause}"


def _first_line(error: BaseException) -> str:
    """Return an exception's type and first line, without torch's colour codes."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip().partition("\n")[0]
    return f"{type(error).__name__}: {text}"


def _as_pt2(program: torch.export.ExportedProgram) -> bytes:
    content = io.BytesIO()
    torch.export.save(program, content)
    return content.getvalue()


def _as_onnx(program: torch.export.ExportedProgram, inputs: list[str]) -> bytes:
    # The exporter's warnings concern only its own internals.
    for name in "torch.onnx", "onnxscript", "onnx_ir":
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            onnx = torch.onnx.export(
                program, input_names=inputs, output_names=["images"], verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__:  # the outer ones advise torch's developers
            cause = cause.__cause__
        raise UserError(
            f"torch cannot convert this generator to ONNX:\n{_first_line(cause)}\n"
            "Replace that operation, or export it as .pt2."
        ) from None
    assert onnx is not None
    return onnx.model_proto.SerializeToString()
