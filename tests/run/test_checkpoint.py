import shutil
from pathlib import Path

import pytest
import torch
import yaml

import wgan as package
from tests.harness import ROOT, gap, last, net, own_loss, summary

FIXTURES = ROOT / "tests" / "fixtures"


def test_a_checkpoint_is_plain(train):
    saved = last(train("parallel=dp", "log.gradients=true"))
    assert (saved["format"], saved["iteration"], saved["config"]["seed"]) == (6, 4, 0)
    assert all(not key.startswith("module.") for key in (*saved["generator"], *saved["critic"]))
    assert all(tensor.is_contiguous() for tensor in saved["critic"].values())
    assert all(average.any() for average in saved["gradient_averages"].values())


def test_the_disk_holds_a_bounded_number(train):
    run = train("train.iterations=9", "checkpoint.every=2", "checkpoint.keep=2")
    names = sorted(path.name for path in (run / "checkpoints").iterdir())
    assert names == ["0000008.pt", "0000009.pt", "last.pt"]


@pytest.mark.parametrize(
    ("version", "factor", "settle"),
    [(1, 1, 0), (2, 0.3, 0), *((version, 0.3, 0.5) for version in range(3, 7))],
)
def test_every_format_samples_and_resumes(wgan, version, factor, settle):
    """Each fixture is from its format's first release, and must never be written again."""
    path = FIXTURES / f"format_{version}.pt"
    expected = torch.load(FIXTURES / f"format_{version}_samples.pt", weights_only=True)
    torch.testing.assert_close(package.load(path).sample(2, seed=5), expected)
    result = wgan("train", f"resume={path}", "train.iterations=5", "hydra.run.dir=run")
    assert result.status == 0, result.output
    train = last("run")["config"]["train"]
    assert (train["generator_lr_factor"], train["settle"]) == (factor, settle)
    assert summary("run")["iteration"] == 5
    assert last("run")["config"]["compile"] == (version > 4 and "auto")
    assert last("run")["optimizers"]["generator"]["moments"][0]["step"] == 5


def test_a_config_file_of_format_1_trains_as_it_did(wgan, refused):
    saved = torch.load(FIXTURES / "format_1.pt", weights_only=True)
    Path("config.yaml").write_text(yaml.safe_dump(saved["config"]))
    refused(r"Write \+train.average_span=", "train", "-cp", ".", "train.average_span=0.5")
    refused("Write parallel.name=dp", "train", "-cp", ".", "parallel=dp")
    result = wgan("train", "--config-path", ".")
    assert result.status == 0, result.output
    (run,) = Path().glob("outputs/*")
    for role in "generator", "averaged_generator", "critic":
        torch.testing.assert_close(last(run)[role], saved[role], rtol=0, atol=1e-4)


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
    "newer wgan": lambda path: torch.save(torch.load(path) | {"format": 7}, path),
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


def test_a_path_through_this_package_is_no_consent(run, refused):
    saved = last(run)
    saved["config"]["model"]["generator"] = {"_target_": "wgan.system.files.replace"}
    torch.save(saved, "theirs.pt")
    refused("--trust", "sample", "theirs.pt", "--out", "x.png")


def test_a_saved_loss_or_critic_needs_consent_only_where_it_runs(train, refused):
    run = train(own_loss("OneSided"), net("critic", "Critic"))
    refused("loss._target_=tests.nets.OneSided.*trust=true", "train", f"resume={run}")
    model = package.load(run)
    assert model.sample(1).shape == (1, 1, 28, 28)
    with pytest.raises(package.UserError, match=r"tests\.nets\.Critic.*trust=True"):
        model.critic  # noqa: B018


def test_an_unknown_training_key_does_not_keep_a_model_from_being_used(run, wgan, refused):
    saved = last(run)
    saved["config"]["train"]["of_a_later_release"] = saved["config"]["log"]["likewise"] = 1
    torch.save(saved, "later.pt")
    assert torch.equal(package.load("later.pt").sample(2), package.load(run).sample(2))
    assert wgan("evaluate", "later.pt", "--count", 20).status == 0
    refused("newer wgan.*of_a_later_release", "train", "resume=later.pt", "train.iterations=5")


def test_own_networks_of_format_3_go_on_as_they_trained(wgan):
    """With noise and dropout and no slices, and with a spare layer that had no optimiser state."""
    path = FIXTURES / "format_3_own.pt"
    result = wgan("train", f"resume={path}", "trust=true", "threads=1", "hydra.run.dir=run")
    assert result.status == 0 and "began without slices" in result.output, result.output
    expected = torch.load(FIXTURES / "format_3_own_critic.pt", weights_only=True)
    assert gap(expected, last("run")["critic"]) < 1e-8


def test_a_run_of_format_4_keeps_its_slices_its_draws_and_its_samples():
    """It has noise, dropout and spectral norm. Its release made the expected results."""
    path = FIXTURES / "format_4_sliced.pt"
    expected = torch.load(FIXTURES / "format_4_sliced_results.pt", weights_only=True)
    torch.testing.assert_close(package.load(path, trust=True).sample(5), expected["samples"])
    for iterations in 3, 4:  # the second resume is from today's format
        model = package.train(f"resume={path}", "trust=true", f"train.iterations={iterations}")
        path = model.run
    assert "Slices of 4 samples" in (path / "train.log").read_text()
    assert gap(expected["critic"], last(path)["critic"]) < 1e-8
