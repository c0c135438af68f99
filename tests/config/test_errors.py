from pathlib import Path

import pytest

from tests.harness import arguments, config_of, net, own_loss, values_of
from wgan.config import flatten, parse, to_dict
from wgan.config.provenance import SHIPPED, is_shipped_file
from wgan.config.source import CONF, loss_files
from wgan.config.validate import keys

BAD = [
    ("train.batch_size=0", "train.batch_size must be a whole number from 1 to 131,072, not 0"),
    ("train.batch_size=1e9", "train.batch_size must be a whole number from 1 to 131,072"),
    ("parallel=ddp parallel.devices=1000", "parallel.devices must be a count from 1 to 64"),
    ("device=cuda:1", r"write parallel.devices=\[1\]"),
    ("device=mps", "torch sees no GPU of that kind"),
    ("loss.name=wgan", "loss.name must be clip or gp or lp or r1 or r3gan"),
    ("train.augment=[rotate]", "train.augment must be a list out of flip, color and shift"),
    ("data=folder data.root=. data.size=[16,300]", "data.size must be a side from 16 to 256"),
    ("loss=clip loss.penalty_weight=100", "loss.penalty_weight has no effect: .*WeightClipping"),
    ("train.optimizer=rmsprop train.betas=[0,0.5]", "train.betas has no effect"),
    ("model.conditional=true model.generator.modes=8", "model.generator.modes has no effect"),
    (net("critic", "Critic") + " model.critic.units=8", "model.critic.units has no effect"),
    ("model.pixel_range=[-1,1]", "pixels are from 0 to 1"),
    (net("generator", "TanhGenerator") + " model.pixel_range=[0,1]", "pixels are from -1 to 1"),
    (own_loss("Meaned"), r"one value for each sample.*'cost' has shape \(\)"),
    (own_loss("Orphan"), r"must call super\(\).__init__"),
    (own_loss("Backing"), r"Backing calls backward\(\)"),
    (own_loss("Bare"), r"generator\(\) must return a dict"),
    (own_loss("DenseCritic"), "must be a subclass of wgan.Loss"),
    (own_loss("OneSided") + " model.critic.norm=batch", "critic has BatchNorm"),
    ("compile=true " + net("critic", "RandomSlope"), "cannot capture.*critic draws random numbers"),
    ("compile=true model.conditional=true " + net("critic", "Heads"), "cannot capture.*tolist"),
    ("train.batch_size=true", "train.batch_size must be a whole number"),
    ("train.iterations=2.5", "train.iterations must be a whole number"),
    ("train.lr=-1", "train.lr must be a number above 0"),
    ("train.lr=nan", "train.lr must be a number above 0"),
    ("train.lr=fast", "train.lr must be a number above 0"),
    ("train.betas=[0.5]", "train.betas must be two numbers"),
    ("train.betas=0,0.9", r"add -m; for a list write \[a,b\]"),
    ("train.lrr=1", r"train.lrr is not a config key. Did you mean train.lr\?"),
    ("+train.lrr=1", "train.lrr is not a config key"),
    ("lr=1", r"Did you mean train.lr\?"),
    ("n_trials=2", r"With sweep=optuna, write hydra.sweeper.n_trials=VALUE"),
    ("~train.lr", "train.lr is missing"),
    ("cuda=3", "cuda is a group of keys"),
    ("--resolve", "only be used in conjunction with --cfg"),
    ("ddp", "Write KEY=VALUE"),
    ("parallel=tpu", "parallel must be ddp or dp or single"),
    ("experiment=papr", "experiment must be .*paper"),
    ("precision=16", "precision must be fp32 or fp64 or bf16 or fp16"),
    ("seed=${nothing}", "nothing"),
    ("loss.clip=0.1", "loss.clip has no effect"),
    ("data=folder", "needs data.root"),
    ("data.size=64", "for data=folder"),
    ("parallel.devices=2", "Add parallel=dp or parallel=ddp"),
    ("parallel=dp parallel.devices=[0,1]", "names GPUs"),
    ("parallel=ddp parallel.devices=3 train.batch_size=2", "fewer samples than the 3 devices"),
    ("parallel=dp compile=true", "single or ddp"),
    ("parallel.exact=true compile=true", "Turn one of them off"),
    ("model.critic.norm=layer", "model.critic.norm must be none or group or batch"),
    ("model.critic.filters=0", "model.critic.filters must be"),
    ("+model.critic.widht=3", "model.critic.widht has no effect"),
    ("model.critic.width=3", r"write \+model.critic.width"),
    ("parallel=ddp model.critic.norm=batch", "critic has BatchNorm.*model.critic.norm=group"),
    ("model.generator.norm=batch parallel.micro_batch=4", "whole batch.*parallel.micro_batch"),
    ("model.generator.norm=batch parallel.exact=true", "whole batch.*parallel.exact"),
    ("model.critic._target_=nowhere.Critic", "cannot import nowhere.Critic"),
    (
        net("generator", "Misshapen"),
        "must return 5×1×28×28 or 5×784, but Misshapen returns 5×1×28×27",
    ),
    (net("critic", "TwoScores"), "must return 5, 5×1 or a map 5×1×H×W, but TwoScores returns 5×2"),
    (net("critic", "Critic") + " model.conditional=true", "neither the critic nor the loss"),
    (net("critic", "Functional") + " log.gradients=true", "never called as a layer"),
    ("resume=nowhere", "nowhere does not exist"),
    ("data.root=nowhere", "data.root: no MNIST in"),
]


@pytest.mark.parametrize(("overrides", "message"), BAD)
def test_bad_input_is_a_short_error_that_leaves_nothing(refused, overrides, message):
    output = refused(message, "train", *arguments(*overrides.split()))
    assert len(output.splitlines()) == 1
    assert not list(Path().iterdir())


@pytest.mark.parametrize("below", ["", "/deeper/still"])
@pytest.mark.parametrize(
    ("name", "cause"),
    [("notes", "is not a folder. Move it"), ("link", "is a link to gone, which is not.* Restore")],
)
def test_what_stands_in_the_way_of_a_folder_is_named(run, refused, name, cause, below):
    Path("notes").write_text("mine")
    Path("link").symlink_to("gone")
    for command in (
        ("train", *arguments(f"hydra.run.dir={name}{below}")),
        ("train", "-m", *arguments(f"hydra.sweep.dir={name}{below}")),
        ("sample", run, "--out", f"{name}{below}/digits.png"),
    ):
        refused(f"{name} {cause}", *command)
    assert Path("notes").read_text() == "mine" and not Path("gone").exists()


@pytest.mark.parametrize("top", ["", "---\n# @package _global_\n"])
@pytest.mark.parametrize("text", ["train:\n  iterations: 3\n", "defaults: [override /loss: r1]\n"])
def test_a_recipe_file_without_its_header(refused, top, text):
    Path("experiment").mkdir()
    Path("experiment/mine.yaml").write_text(top + text)
    refused("# @package _global_", "train", f"--config-dir={Path.cwd()}", "experiment=mine")


@pytest.mark.parametrize("content", ["", "train:\n  lr: 0.1\n"])
def test_a_partial_config_file_is_led_to_a_whole_one(wgan, refused, content):
    Path("config.yaml").write_text(content)
    refused(
        "train.iterations is not in this config file", "train", "-cp", ".", "train.iterations=2"
    )
    refused("missing from the config.*--cfg job", "train", "-cp", ".", "+train.iterations=2")
    Path("config.yaml").write_text(wgan("train", "--cfg", "job", *arguments()).output)
    result = wgan("train", "-cp", ".", "train.iterations=2")
    assert result.status == 0, result.output


@pytest.mark.parametrize("choice", ["experiment=smoke", "+experiment=smoke", "parallel=ddp"])
def test_a_config_file_has_no_groups_to_choose_from(refused, choice):
    Path("config.yaml").write_text("seed: 1\n")
    refused("this config file has no group.*--cfg job", "train", "-cp", ".", choice)


def test_a_saved_config_is_led_to_what_works(run, refused):
    saved = ("train", "-cp", run / ".hydra")
    refused(r"named 'config'.*outputs/RUN/\.hydra", "train", "-cp", run)
    refused("named 'other'.*--config-name", *saved, "-cn", "other")
    refused("no group model.*--cfg job model=NAME", *saved, "model=paper")
    for choice in "sweep=side_by_side", "+sweep=optuna":
        refused("no group sweep.*-m for a grid", *saved, choice)


@pytest.mark.parametrize("path", ["config.yaml", "nowhere"])
def test_config_path_takes_a_folder(refused, path):
    Path("config.yaml").write_text("seed: 1\n")
    assert len(refused(f"{path} is not a folder", "train", "-cp", path).splitlines()) == 1


def test_a_key_left_at_its_older_value_is_named(train):
    assert "lacks" not in (train(folder="whole") / "train.log").read_text()
    log = (train("~train.settle") / "train.log").read_text()
    assert "lacks train.settle, so it is 0.0" in log and log.count("lacks") == 1


def test_no_compiler(refused, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    refused("needs a compiler", "train", *arguments("compile=true"))


def test_numbers_are_read_as_people_write_them(train):
    iterations = config_of("train.iterations=1e4").train.iterations
    assert iterations == 10_000 and type(iterations) is int
    assert (train("train.betas=[0,0.9]") / "summary.json").exists()


@pytest.mark.parametrize("experiment", SHIPPED["experiment"])
@pytest.mark.parametrize("loss", ["gp", "clip"])
def test_every_experiment_survives_saving(experiment, loss):
    config = parse(values_of(f"experiment={experiment}", f"loss={loss}"))
    assert parse(to_dict(config)) == config


def test_a_keyword_of_the_loss_is_added_with_a_plus(refused):
    refused(r"write \+loss\.margin=VALUE", "train", "loss.margin=0.5")


def test_the_papers_settings():
    values = flatten(values_of("experiment=paper"))
    expected = {"iterations": 200_000, "batch_size": 50, "critic_steps": 5, "lr": 1e-4}
    expected |= {"betas": [0.5, 0.9], "decay": 0, "average": 0}
    assert {key: values[f"train.{key}"] for key in expected} == expected
    assert (values["loss.penalty_weight"], values["model.latent_size"]) == (10, 128)


@pytest.mark.parametrize("flag", ["-c", "--cfg"])
def test_hydra_prints_the_config(wgan, flag):
    result = wgan("train", flag, "job", "seed=7")
    assert result.status == 0 and "seed: 7" in result.output, result.output


def test_help_explains_every_key(wgan):
    output = " ".join(wgan("train", "--help").output.split())
    for key, field in keys():
        assert f"{key}=" in output and field.description in output
    assert output.index("Examples:") < output.index("train.lr=0.004") < output.index("cuda.tf32")


@pytest.mark.parametrize("group", SHIPPED)
def test_each_listed_file_ships(group):
    assert set(SHIPPED[group]) <= {path.stem for path in (CONF / group).glob("*.yaml")}


@pytest.mark.parametrize("name", ["clip", "gp", "lp", "r1", "r3gan"])
def test_each_released_loss_file_counts_as_shipped(name):
    assert is_shipped_file("loss", name, loss_files()[name])
