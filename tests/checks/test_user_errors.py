"""An error in the user's code shows the user's own lines, and a hint only if it is the cause."""

import re
import sys
from pathlib import Path

import pytest

from tests.harness import arguments

GELU = "+model.critic.activation._target_=torch.nn.GELU"
LAZY = "loss._target_=examples.lazy_penalty.LazyR1"
HINTS = {
    "batch": "its batch size is fixed",
    "multiple": r"parallel\.micro_batch=\d",
    "cuda": r"device=x\.device",
    "argument": "a default",
    "mean": "the mean to the trainer",
    "latent": r"model\.latent_size=100\b",
    "image": r"data\.size",
    "keyword": "=VALUE",
    "import": r"MODULE\.CLASS",
    "twice": "loss=clip",
    "backward": r"backward\(\)",
    "len": r"not len\(x\)",
    "values": "branch on values",
    "count": "or branch on the batch size",
    "dict": "_recursive_=false",
    "pt2": r"\.pt2",
}


def check(output, message, hint, shows_line):
    assert re.search(message, output), output
    assert [name for name, text in HINTS.items() if re.search(text, output)] == [hint] * bool(hint)
    files = re.findall(r'File "(.*)", line \d+', output)
    assert {Path(file).name for file in files} == ({"slips.py"} if shows_line else set()), output
    assert ("# here" in output) == shows_line and "\x1b" not in output


def slip(key, name):
    return f"{'' if key == 'loss' else 'model.'}{key}._target_=tests.slips.{name}"


@pytest.mark.parametrize(
    ("key", "name", "message", "hint", "shows_line"),
    [
        ("critic", "Typo", "AttributeError: .*'scores'", None, True),
        ("critic", "FlatTypo", "NameError: name 'hiden'", None, True),
        ("critic", "Miscounted", "RuntimeError: mat1 and mat2", None, True),
        ("critic", "FixedBatch", "works on 64 samples", "batch", True),
        ("critic", "Groups", "multiples of 16", "multiple", True),
        ("generator", "NeedsTwo parallel.micro_batch=1", "more than 1 value", None, True),
        ("critic", "MovesToCuda", "Error: ", "cuda", True),
        ("critic", "MakesOnCuda", "Error: ", "cuda", True),
        ("critic", "Fading", "`alpha`", "argument", False),
        ("critic", "BatchMean", "BatchMean returns 1", "mean", False),
        ("critic", "ForColour", "works on images of 3×64×64", "image", True),
        ("critic", "OnceOnly", "hardsigmoid_backward is not implemented", "twice", False),
        ("critic", f"OnceOnly {LAZY}", "hardsigmoid_backward is not implemented", "twice", False),
        ("critic", "ForLarger", "works on images of 1×64×64", "image", False),
        ("critic", f"BuildsItsOwn {GELU}", "GELU", "dict", True),
        ("critic", "BadInit", "ValueError: invalid literal", None, True),
        ("critic", "NeedsWidth", r"\+model\.critic\.width=VALUE", "keyword", False),
        ("critic", "Absent", "cannot import tests.slips.Absent", "import", False),
        ("critic", "FailsLater", "KeyError: 'a later stage'", None, True),
        ("generator", "GeneratorTypo", "AttributeError: .*'sigmod'", None, True),
        ("generator", "Of100", "to have 100 channels", "latent", True),
        ("generator", "Of100AndLabels model.conditional=true", "and its labels", "latent", True),
        ("generator", "Generator model.conditional=true", "takes no labels", None, False),
        ("generator", "Larger", "returns 5×3×32×32", "image", False),
        ("generator", "OverwritesOutput", "inplace operation", None, False),
        ("loss", "LossTypo", "AttributeError: .*'sume'", None, True),
        ("loss", "LossOnCuda", "Error: ", "cuda", True),
        ("loss", "LossOf64", "works on 64 samples", "batch", True),
        ("loss", "LossWithoutEps", r"must begin \(self, D, real, fake, eps\)", None, False),
        ("loss", "LossWithStep", "`step`", "argument", False),
        ("loss", "LossOfColumns", r"has shape \(5, 1\)", None, False),
        ("loss", "LossOfMeans", r"has shape \(\)", "mean", False),
        ("loss", "LossOverwrites", "inplace operation", None, False),
    ],
)
def test_training(refused, key, name, message, hint, shows_line):
    output = refused("Error: ", "train", *arguments(*slip(key, name).split()))
    check(output[output.index("Error: ") :], message, hint, shows_line)


@pytest.mark.parametrize("mode", ["dp", "ddp"])
def test_a_failure_during_training_on_several_devices(refused, mode):
    output = refused(
        "Error: ", "train", *arguments(slip("critic", "FailsLater"), f"parallel={mode}")
    )
    check(output[output.index("Error: ") :], "KeyError: 'a later stage'", None, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import absent_package  # here", "ModuleNotFoundError: No module named 'absent_package'"),
        ("width = opt.width  # here", "NameError: name 'opt'"),
        ("def critic(:  # here", "SyntaxError"),
    ],
)
def test_a_file_that_cannot_be_imported(refused, monkeypatch, tmp_path, text, message):
    monkeypatch.syspath_prepend(tmp_path)
    Path("slips.py").write_text(f"import torch\n{text}\n")
    output = refused("line 2", "train", *arguments("model.critic._target_=slips.Critic"))
    check(output, message, None, True)


def test_an_installed_package_is_the_users_code_too(refused, monkeypatch, tmp_path):
    (folder := tmp_path / "site-packages" / "their_nets").mkdir(parents=True)
    (folder / "__init__.py").write_text("from .slips import Typo")
    (folder / "slips.py").write_bytes(Path(__file__).parent.with_name("slips.py").read_bytes())
    monkeypatch.syspath_prepend(folder.parent)
    output = refused("Error: ", "train", *arguments("model.critic._target_=their_nets.Typo"))
    check(output, "AttributeError", None, True)


def test_a_bug_of_ours_keeps_its_whole_traceback(wgan, monkeypatch):
    monkeypatch.setattr("wgan.core.gan.learning_rates", None)
    result = wgan("train", *arguments())
    assert result.status == 1 and "Traceback" in result.output and "gan.py" in result.output


@pytest.mark.parametrize(
    ("name", "suffix", "message", "hint", "shows_line"),
    [
        ("WithLen", "pt2", "free batch size", "len", True),
        ("Branching", "pt2", "Could not guard", "values", True),
        ("BranchingOnN", "pt2", "1000", "count", False),
        ("ThroughNumpy", "pt2", r"RuntimeError: \.numpy\(\)", None, True),
        ("Bessel", "onnx", "No ONNX function found for .*bessel_j0", "pt2", False),
    ],
)
def test_export(train, start, name, suffix, message, hint, shows_line):
    """In a process of its own, since torch logs to the stderr that it found at its import."""
    if suffix == "onnx":
        pytest.importorskip("onnxscript")
    run = train(slip("generator", name), "train.iterations=1")
    command = "-m", "wgan.__main__", "export", run, "--trust", "--out", f"model.{suffix}"
    result = start(sys.executable, *command).result()
    assert result.status == 1 and len(result.output.splitlines()) <= 8, result.output
    check(result.output, message, hint, shows_line)
