"""Config files of the user's own, and edits of conf/ in a clone."""

from pathlib import Path

import pytest
import yaml

from tests.harness import arguments, job_of, last, net
from wgan import UserError
from wgan.config import to_dict
from wgan.config.provenance import SHIPPED
from wgan.config.source import loss_files

MINE = ("--config-dir", ".", "experiment=mine")


def write_experiment(text):
    Path("experiment").mkdir(exist_ok=True)
    Path("experiment/mine.yaml").write_text(f"# @package _global_\n{text}\n")


def config(*words):
    return to_dict(job_of(*words).config)


@pytest.mark.parametrize("name", loss_files())
@pytest.mark.parametrize("recipe", ["smoke", "paper", "photos"])
def test_every_way_to_choose_a_loss_gives_the_same_config(name, recipe):
    expected, target = config(f"experiment={recipe}", f"loss={name}"), loss_files()[name]
    assert expected["loss"]["_target_"] == target["loss._target_"]
    for word in f"loss.name={name}", f"loss._target_={target['loss._target_']}":
        assert config(f"experiment={recipe}", word) == expected
    for choice in f"]\nloss: {{name: {name}}}", f", override /loss: {name}]":
        write_experiment(f"defaults: [{recipe}{choice}")
        assert config(*MINE) == expected


@pytest.mark.parametrize(
    "choice",
    ["loss: {name: clip, clip: 0.5}", "defaults: [override /loss: clip]\nloss: {clip: 0.5}"],
)
def test_the_users_keys_win_over_the_loss_that_their_file_chooses(choice, wgan):
    write_experiment(f"{choice}\ntrain: {{lr: 0.125}}")
    printed = yaml.safe_load(wgan("train", "--cfg", "job", *MINE).output)
    for found in config(*MINE), printed:
        assert (found["loss"]["clip"], found["train"]["lr"]) == (0.5, 0.125)
        assert found["train"]["optimizer"] == "rmsprop"
    assert config(*MINE, "loss=clip")["train"]["lr"] == 5e-4
    assert config(*MINE, "loss=r1")["loss"]["_target_"] == "wgan.losses.R1"


def test_a_saved_config_keeps_its_values_under_another_loss(train):
    saved = train("loss=r1", "loss.penalty_weight=2") / ".hydra"
    assert config("-cp", saved)["loss"] == last(saved.parent)["config"]["loss"]
    other = config("-cp", saved, "loss.name=r3gan")["loss"]
    assert (other["_target_"], other["penalty_weight"]) == ("wgan.losses.R3GAN", 2)
    assert config("-cp", saved, "loss.name=clip")["loss"]["clip"] == 0.01
    file = saved / "config.yaml"
    file.write_text(file.read_text().replace("name: r1", "name: lp"))
    with pytest.raises(UserError, match=r"loss\.name is lp, but loss\._target_ is .*R1"):
        config("-cp", saved)
    file.write_text(file.read_text().replace("wgan.losses.R1", "null"))
    assert config("-cp", saved)["loss"]["_target_"] == "wgan.losses.LipschitzPenalty"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "loss: {_target_: examples.hinge.Hinge, penalty_wieght: 3}",
            r"loss\.penalty_wieght .*mean penalty_weight",
        ),
        ("loss: {margin: 3}", r"loss\.margin .*experiment/mine\.yaml"),
        ("model: {critic: {_target_: tests.nets.Critic, widht: 3}}", r"model\.critic\.widht"),
        ("model: {critic: {_target_: tests.nets.Critic, norms: {a: 1}}}", r"model\.critic\.norms"),
        ("data: {name: dataset, _target_: torchvision.datasets.FakeData, sise: 3}", r"data\.sise"),
    ],
)
@pytest.mark.parametrize("flags", [(), ("-m", "seed=0,1")])
def test_a_keyword_that_nothing_takes_is_refused(refused, text, message, flags):
    write_experiment(text)
    assert len(refused(message, "train", *arguments(*MINE, *flags)).splitlines()) == 1


def test_a_keyword_that_conf_knows_or_another_class_takes_is_no_typo(wgan):
    write_experiment("model: {critic: {_target_: tests.nets.Critic, units: 3}}\nloss: {clip: 0.5}")
    assert config(*MINE)["loss"]["name"] == "gp"
    write_experiment("model: {critic: {_target_: examples.my_nets.Critic, width: 3}}")
    assert config(*MINE, net("critic", "Critic"))["model"]["critic"]["_target_"].startswith("tests")
    write_experiment("model: {critic: {width: 3}}")
    both = net("critic", "Critic,examples.my_nets.Critic")
    assert wgan("train", *arguments(*MINE, "-m", both)).status == 0


def test_a_saved_run_may_have_a_keyword_that_nothing_takes(train, wgan):
    write_experiment("loss: {_target_: examples.hinge.Hinge}")
    run = train(*MINE)
    write_experiment("loss: {_target_: examples.hinge.Hinge, margn: 1}")
    train(*MINE, "resume=auto", "train.iterations=5")
    assert config("-cp", run / ".hydra", "trust=true")["loss"]["margn"] == 1


@pytest.mark.parametrize(
    ("name", "old", "words"),
    [
        ("config.yaml", "_target_: null", ()),
        ("loss/gp.yaml", "_target_: wgan.losses.GradientPenalty", ()),
        ("loss/gp.yaml", "_target_: wgan.losses.GradientPenalty", ("loss=gp",)),
    ],
)
def test_a_keyword_beside_a_target_in_conf_reaches_its_class(conf, name, old, words):
    if name == "config.yaml":
        conf.edit(name, "penalty_weight: 2.0", "penalty_weight: 7.0")
    more = "\npenalty_weight: 7.0" * (name != "config.yaml")
    conf.edit(name, old, f"_target_: examples.hinge.Hinge{more}")
    conf.edit("model/sharp.yaml", "wgan.networks.WideCritic", "tests.nets.Defaults")
    found = config(*words)
    assert (found["loss"]["name"], found["loss"]["penalty_weight"]) == ("examples.hinge.Hinge", 7)
    assert found["model"]["critic"]["filters"] == 32
    conf.edit("model/sharp.yaml", "norm: none", "nrom: none")
    with pytest.raises(UserError, match=r"model\.critic\.nrom has no effect: model/sharp\.yaml"):
        config(*words)


@pytest.mark.parametrize(
    "choice",
    [
        "loss: {name: r1, penalty_weight: 3}",
        "defaults: [override /loss: r1]\nloss: {penalty_weight: 3}",
    ],
)
def test_an_experiment_in_conf_that_chooses_a_loss_keeps_its_keys(conf, choice):
    conf.edit("experiment/smoke.yaml", "train:", f"{choice}\ntrain:")
    loss = config("experiment=smoke")["loss"]
    assert (loss["name"], loss["penalty_weight"]) == ("r1", 3)
    assert config("experiment=smoke", "loss=r3gan")["loss"]["penalty_weight"] == 1


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("config.yaml", "penalty_weight:", "penalty_wieght: 4\n  penalty_weight:"),
        ("experiment/smoke.yaml", "train:", "loss: {penalty_wieght: 4}\ntrain:"),
    ],
)
def test_a_typo_in_conf_is_refused(conf, name, old, new):
    conf.edit(name, old, new)
    with pytest.raises(UserError, match=f"loss.penalty_wieght has no effect: {name}"):
        config("experiment=smoke")


@pytest.mark.parametrize("experiment", SHIPPED["experiment"])
def test_no_shipped_keyword_counts_as_a_typo(experiment):
    own = net("generator", "TanhGenerator"), net("critic", "Critic")
    for words in *([f"model={name}"] for name in SHIPPED["model"]), own:
        assert config(f"experiment={experiment}", "loss=clip", *words)["loss"]["name"] == "clip"


@pytest.mark.parametrize("words", [(), ("loss=r1",)])
def test_loss_name_chooses_the_loss_of_a_printed_config(wgan, words):
    printed = yaml.safe_load(wgan("train", "--cfg", "job", *words).output)
    printed["loss"]["name"] = "lp"
    Path("config.yaml").write_text(yaml.safe_dump(printed))
    assert config("-cp", ".")["loss"]["_target_"] == "wgan.losses.LipschitzPenalty"


def test_a_loss_named_in_conf_keeps_the_keys_beside_it(conf):
    conf.edit("config.yaml", "name: gp", "name: r1")
    conf.edit("config.yaml", "penalty_weight: 2.0", "penalty_weight: 7.0")
    assert [config()["loss"][key] for key in ("_target_", "penalty_weight")] == [
        "wgan.losses.R1",
        7,
    ]


@pytest.mark.parametrize(
    "words",
    [
        (),
        (
            net("generator", "TanhGenerator"),
            net("critic", "Dropping"),
            "loss._target_=examples.hinge.Hinge",
        ),
    ],
)
def test_resume_auto_lists_the_keys_that_keep_their_saved_values(train, conf, words):
    run = train(*words, "resume=auto")
    train(*words, "resume=auto", "train.iterations=5")
    assert "keeps its saved value" not in (run / "train.log").read_text()
    conf.edit("config.yaml", "lr: 4.0e-3", "lr: 1.0e-3")
    conf.edit("model/sharp.yaml", "latent_size: 14", "latent_size: 9")
    train(*words, "resume=auto", "train.iterations=6")
    assert [
        line for line in (run / "train.log").read_text().splitlines() if "keeps its" in line
    ] == [
        "train.lr keeps its saved value 0.004, though the config files now say 0.001",
        "model.latent_size keeps its saved value 14, though the config files now say 9",
    ]
    assert last(run)["config"]["train"]["lr"] == 4e-3
