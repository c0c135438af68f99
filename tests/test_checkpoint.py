import shutil
from pathlib import Path

import pytest
import torch

import wgan as package
from tests.harness import ROOT, last, net, summary

FORMAT_1 = ROOT / "tests" / "fixtures" / "format_1.pt"


def test_a_checkpoint_is_plain(train):
    saved = last(train("parallel=dp", "log.gradients=true"))
    assert (saved["format"], saved["iteration"], saved["config"]["seed"]) == (1, 4, 0)
    assert all(not key.startswith("module.") for key in (*saved["generator"], *saved["critic"]))
    assert all(tensor.is_contiguous() for tensor in saved["critic"].values())
    assert all(average.any() for average in saved["gradient_averages"].values())


def test_the_disk_holds_a_bounded_number(train):
    run = train("train.iterations=9", "checkpoint.every=2", "checkpoint.keep=2")
    names = sorted(path.name for path in (run / "checkpoints").iterdir())
    assert names == ["0000008.pt", "0000009.pt", "last.pt"]


def test_format_1_samples_and_resumes(wgan):
    """The fixture was written by the first release, and must never be written again."""
    expected = torch.load(FORMAT_1.with_name("format_1_samples.pt"), weights_only=True)
    torch.testing.assert_close(package.load(FORMAT_1).sample(2, seed=5), expected)
    result = wgan("train", f"resume={FORMAT_1}", "train.iterations=5", "hydra.run.dir=run")
    assert result.status == 0, result.output
    assert summary("run")["iteration"] == 5
    assert last("run")["optimizers"]["generator"]["moments"][0]["step"] == 5


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("was_run"),)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "damaged": flip_a_byte,
    "not a wgan checkpoint": lambda path: torch.save({"weight": torch.ones(1)}, path),
    "more than plain tensors": lambda path: torch.save(Payload(), path),
    "newer wgan": lambda path: torch.save(torch.load(path) | {"format": 2}, path),
    "no config": lambda path: torch.save({"format": 1, "iteration": 4}, path),
    "does not exist": Path.unlink,
}


def test_a_bad_checkpoint_is_named_with_the_newest_good_one(train, refused):
    good = train("checkpoint.every=1")
    for problem, damage in DAMAGE.items():
        run = Path(shutil.copytree(good, problem.replace(" ", "_")))
        damage(run / "checkpoints" / "last.pt")
        (run / "checkpoints" / "0000004.pt").write_bytes(b"")
        pattern = rf"last\.pt .*{problem}.* newest good checkpoint is .*0000003\.pt"
        refused(pattern, "train", f"resume={run}")
        refused(pattern, "train", "resume=auto", f"hydra.run.dir={run}")
        refused(pattern, "sample", run, "--out", "x.png")
    assert not Path("was_run").exists()


def test_a_saved_class_runs_only_with_consent(train, wgan, refused):
    run, marker = train(net("generator", "Tattling")), Path("was_run")
    marker.unlink()
    refused("tests.nets.Tattling.*trust=true", "train", f"resume={run}", "train.iterations=5")
    for command in ("sample", "--out", "x.png"), ("export", "--out", "x.pt2"), ("evaluate",):
        refused("tests.nets.Tattling.*--trust", *command, run)
    with pytest.raises(package.UserError, match="trust=True"):
        package.load(run)
    assert not marker.exists()

    assert wgan("sample", run, "--out", "x.png", "--trust").status == 0
    assert wgan("train", f"resume={run}", "train.iterations=5", "trust=true").status == 0
    refused("trust=true", "train", f"resume={run}", "train.iterations=6")  # it is not inherited
    named = net("generator", "Tattling")
    assert wgan("train", f"resume={run}", "train.iterations=6", named).status == 0


def test_a_path_through_this_package_is_no_consent(train, refused):
    saved = last(train())
    saved["config"]["model"]["generator"] = {"_target_": "wgan.files.replace"}
    torch.save(saved, "theirs.pt")
    refused("--trust", "sample", "theirs.pt", "--out", "x.png")
