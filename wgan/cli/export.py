"""`wgan export`: writes the generator to a file that works without this package."""

import io
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch

from wgan import UserError
from wgan.data.ranges import as_ranges, range_text
from wgan.saved import open_model
from wgan.system import console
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
    batch = torch.export.Dim("batch")
    shapes = {name: {0: batch} for name in example}
    try:
        program = torch.export.export(
            model.generator, tuple(example.values()), dynamic_shapes=shapes
        )
        content = _as_pt2(program) if suffix == ".pt2" else _as_onnx(program, list(example))
    except Exception as error:  # torch.export raises many kinds of error
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"torch cannot export this generator with a free batch size ({cause}). Its forward "
            "must not branch on values or on the batch size; write x.shape[0], not len(x)."
        ) from None
    replace(out, content)
    data, labels = model.data, " and labels N (int64)" if model.classes else ""
    units = f", which stands for {range_text(as_ranges(data.units))}" if data.units else ""
    console.out.info(
        f"Wrote {out}: latents N×{model.latent_size} (standard normal){labels} "
        f"to images N×{'×'.join(map(str, data.shape))} in [0, 1]{units}"
    )


def _as_pt2(program: torch.export.ExportedProgram) -> bytes:
    content = io.BytesIO()
    torch.export.save(program, content)
    return content.getvalue()


def _as_onnx(program: torch.export.ExportedProgram, inputs: list[str]) -> bytes:
    # The exporter's warnings concern only its own internals.
    for name in "torch.onnx", "onnxscript", "onnx_ir":
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        onnx = torch.onnx.export(
            program, input_names=inputs, output_names=["images"], verbose=False
        )
    assert onnx is not None
    return onnx.model_proto.SerializeToString()
