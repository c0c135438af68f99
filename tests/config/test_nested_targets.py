"""A keyword with a `_target_` of its own is built, with the consent that any class needs."""

from pathlib import Path

import pytest
import torch
import yaml

import wgan as package
from tests.harness import arguments, gan_of, job_of, last, net, own_loss

COMPOSED = net("critic", "Composed")
GELU = "+model.critic.activation._target_=torch.nn.GELU"
TATTLE = {"_target_": "tests.nets.tattle"}


def activation(*words):
    return gan_of(COMPOSED, *words).critic.network.activation[0]


def test_it_is_built_at_any_depth():
    assert activation(GELU, "+model.critic.activation.approximate=tanh").approximate == "tanh"
    layers = "[{_target_:torch.nn.ReLU},{_target_:torch.nn.Unflatten,dim:1,unflattened_size:[196]}]"
    built = activation(f"+model.critic.activation={{_target_:torch.nn.Sequential,_args_:{layers}}}")
    assert [type(layer) for layer in built] == [torch.nn.ReLU, torch.nn.Unflatten]
    built = activation("+model.critic.activation={a:[{_target_:torch.nn.ELU,_partial_:true}],b:1}")
    assert built["a"][0](alpha=2).alpha == 2 and type(built) is dict and built["b"] == 1


def test_recursive_false_passes_the_dict(train):
    words = GELU, "+model.critic._recursive_=false"
    assert activation(*words) == {"_target_": "torch.nn.GELU"}
    critic = package.load(train(COMPOSED, *words), trust=True).critic
    assert critic.critic.network.activation == [{"_target_": "torch.nn.GELU"}]


def test_a_loss_and_a_dataset_get_it_too(train):
    loss = gan_of(own_loss("Bent"), "+loss.bend._target_=torch.nn.Softplus").networks.loss
    assert isinstance(loss.bend, torch.nn.Softplus)
    data = "data=dataset", "data._target_=torchvision.datasets.FakeData", "data.size=16"
    grey = "+data.transform._target_=torchvision.transforms.Grayscale"
    assert last(train(*data, grey, "+data.image_size=[3,16,16]"))["data"]["channels"] == 1


@pytest.mark.parametrize("mode", ["single", "ddp"])
def test_it_is_built_again_from_the_saved_run(train, wgan, mode):
    run = train(COMPOSED, GELU, f"parallel={mode}")
    assert wgan("train", f"resume={run}", COMPOSED, GELU, "train.iterations=5").status == 0
    assert wgan("train", "-cp", run / ".hydra", "trust=true", "hydra.run.dir=again").status == 0
    for folder in run, "again":
        network = package.load(folder, trust=True).critic.critic.network
        assert isinstance(network.activation[0], torch.nn.GELU)


def save(run, section, **keys):
    """Edit the run's checkpoint and its config.yaml. A key set to None is removed."""
    saved = last(run)
    node = saved["config"]
    for name in section.split("."):
        node = node[name]
    node.update(keys)
    for key in [key for key, value in keys.items() if value is None]:
        del node[key]
    torch.save(saved, run / "checkpoints" / "last.pt")
    (run / ".hydra" / "config.yaml").write_text(yaml.safe_dump(saved["config"]))


def test_an_earlier_run_still_gets_the_dict(train, wgan):
    run = train(COMPOSED, "+model.critic.activation=1")
    save(run, "model.critic", activation=TATTLE)
    assert wgan("train", f"resume={run}", COMPOSED, "train.iterations=5").status == 0
    assert wgan("train", "-cp", run / ".hydra", COMPOSED, "hydra.run.dir=again").status == 0
    for folder in run, "again":
        assert package.load(folder, trust=True).critic.critic.network.activation == [TATTLE]
    assert not Path("was_run").exists()


@pytest.mark.parametrize("value", [TATTLE, [{"a": TATTLE}]])
def test_naming_the_outer_class_is_no_consent_to_the_inner(train, wgan, refused, value):
    run = train(COMPOSED, "+model.critic.activation=1")
    save(run, "model.critic", activation=value, _recursive_=True)
    for start in (f"resume={run}",), ("-cp", run / ".hydra"):
        words = "train", *start, COMPOSED, "train.iterations=5"
        refused(r"model\.critic\.activation.*tests\.nets\.tattle.*trust=true", *words)
    assert not Path("was_run").exists()
    assert wgan(*words, "trust=true").status == 0 and Path("was_run").exists()


SHIPPED = {"_target_": "wgan.losses.R1", "penalty_weight": 1}


@pytest.mark.parametrize(
    "value",
    [TATTLE, {True: TATTLE, "True": SHIPPED}, {"a.b": TATTLE, "a": {"b": SHIPPED}}],
    ids=["alone", "a key that prints as another", "a dotted key"],
)
def test_it_needs_consent_inside_a_shipped_class(run, refused, value):
    save(run, "model.generator", filters=value, _recursive_=True)
    for command in ("sample", "--out", "x.png"), ("export", "--out", "x.pt2"), ("evaluate",):
        refused("tests.nets.tattle.*--trust", *command, run)
    with pytest.raises(package.UserError, match="trust=True"):
        package.load(run)
    assert not Path("was_run").exists()


def test_an_interpolation_cannot_hide_a_class(run, refused):
    hidden = "${oc.create:{_target_:tests.nets.tattle}}"
    inner = {"_target_": "wgan.losses.R1", "penalty_weight": hidden}
    save(run, "model.generator", filters=inner, _recursive_=True)
    refused("cannot hold the text", "sample", run, "--out", "x.png")
    assert not Path("was_run").exists()


def test_the_command_that_resumes_has_the_consent():
    assert "trust=true" in job_of(COMPOSED, GELU).resume_command


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["+model.critic.activation._target_=torch.nn.GLUE"], "activation: .*torch.nn.GLUE"),
        ([GELU, "+model.critic.activation.slope=1"], "activation: .*keyword argument 'slope'"),
        (["+model.critic.activation._target_=tests.slips.BadInit"], r"slips\.py.*ValueError"),
    ],
)
def test_one_that_cannot_be_built_is_named(refused, words, message):
    assert "HYDRA_FULL_ERROR" not in refused(message, "train", *arguments(COMPOSED, *words))
