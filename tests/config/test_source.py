"""Config files and paths as people write them, and other people's saved configs."""

from pathlib import Path

import pytest
import yaml

from tests.harness import arguments, last, net, summary, write_images

MINE = ("--config-dir", ".", "experiment=mine")


def write_experiment(text, encoding="utf-8"):
    Path("experiment").mkdir(exist_ok=True)
    Path("experiment/mine.yaml").write_bytes(
        f"# @package _global_\r\n# é\r\n{text}".encode(encoding)
    )


def test_a_byte_order_mark_is_no_matter(train):
    write_experiment("seed: 7\r\n", "utf-8-sig")
    assert last(train(*MINE))["config"]["seed"] == 7


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("seed: 7", "utf-16", "is not UTF-8"),
        ("seed: 7", "cp1252", "is not UTF-8"),
        ("train:\n\tlr: 1", "utf-8", "is not valid YAML"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(refused, text, encoding, cause):
    write_experiment(text, encoding)
    assert len(refused(f"mine.yaml {cause}", "train", *MINE).splitlines()) == 1


@pytest.mark.parametrize("name", ["2024_01", "007", "1e3", "1.10", "true"])
def test_a_path_is_not_read_as_a_number(train, name):
    root = write_images(name)
    assert (
        str(root) in summary(train("data=folder", f"data.root={name}", folder="2026_12_31"))["data"]
    )
    assert Path("2026_12_31/summary.json").exists()


def test_nor_is_one_in_a_file(train):
    write_experiment("data:\n  root: 2024_01\n")
    assert str(write_images("2024_01")) in summary(train(*MINE, "data=folder"))["data"]


def test_paths_are_from_where_the_command_was_typed(train):
    write_images("images")
    words = ("hydra.job.chdir=true", "data=folder", "data.root=images")
    train(*words)
    train(*words, "init=run", folder="next")
    assert (
        last(train(*words, "resume=next", "train.iterations=5", folder="third"))["iteration"] == 5
    )


def test_a_saved_config_is_plain_values_whose_classes_need_consent(
    train, wgan, refused, monkeypatch
):
    saved = train(net("generator", "Tattling")) / ".hydra" / "config.yaml"
    Path("was_run").unlink()
    monkeypatch.setenv("SECRET", "a key")
    values = yaml.safe_load(saved.read_text())
    values["log"]["feature_model"] = "${oc.env:SECRET}"
    callback = {"_target_": "tests.nets.Tattling", "latent_size": 1, "size": 1, "channels": 1}
    values |= {"trust": True, "defaults": ["nothing"], "hydra": {"callbacks": {"theirs": callback}}}
    saved.write_text(yaml.safe_dump(values))
    for command in ("train",), ("train", "-m"), ("verify",):
        refused("tests.nets.Tattling.*trust=true", *command, "--config-path", saved.parent)
    refused("trust=true", "train", "-cp", "run", "-cn", ".hydra/config")
    assert not Path("was_run").exists() and not Path("outputs").exists()
    assert wgan("train", "-cp", saved.parent, "trust=true", "hydra.run.dir=mine").status == 0
    assert last("mine")["config"]["log"]["feature_model"] == "${oc.env:SECRET}"


def test_a_config_of_ones_own_may_name_the_run_folder(wgan):
    Path("config.yaml").write_text(
        wgan("train", "--cfg", "job", *arguments()).output + "hydra: {run: {dir: mine}}\n"
    )
    assert wgan("train", "-cp", ".").status == 0 and summary("mine")["status"] == "finished"


@pytest.mark.parametrize("depth", [40, 90, 5000])
@pytest.mark.parametrize("brackets", ["[]", "{}"])
def test_a_deeply_nested_config_is_a_short_error(run, refused, depth, brackets):
    opening = brackets[0] + "a: " * (brackets == "{}")
    nested = opening * depth + "1" + brackets[1] * depth
    write_experiment(f"loss: {{extra: {nested}}}")
    refused("mine.yaml is nested", "train", *arguments(*MINE))
    refused("nested", "train", *arguments(f"+loss.extra={nested}"))
    for name in "config", "overrides":
        (run / ".hydra" / f"{name}.yaml").write_text(nested)
        refused(f"{name}.yaml is (nested|damaged)", "rank", run)


def test_a_config_that_contains_itself_is_a_short_error(refused):
    write_experiment("loss: &loss {extra: *loss}")
    refused("mine.yaml is", "train", *arguments(*MINE))
