import re
import shutil

import pytest
import torch

from tests.harness import arguments, gap, last, write_images

STILL = ("init=parent", "train.lr=1e-12", "train.iterations=1", "seed=5")
OWN = ("data=folder", "data.size=16")


def test_a_new_run_starts_from_the_weights_and_then_needs_no_parent(train):
    write_images("first"), write_images("second", seed=1)
    parent = last(train(*OWN, "data.root=first", folder="parent"))
    child = last(train(*OWN, "data.root=second", *STILL))
    assert child["iteration"] == 1 and gap(parent["critic"], child["critic"]) < 1e-9
    for role in "generator", "averaged_generator":
        assert gap(parent["averaged_generator"], child[role]) < 1e-9
    shutil.rmtree("parent")
    assert (
        last(train(*OWN, "data.root=second", *STILL, "resume=auto", "train.iterations=2"))[
            "iteration"
        ]
        == 2
    )


@pytest.mark.parametrize("classes", [("a", "b", "c"), ("x", "y")])
def test_only_the_weights_for_other_classes_are_new(train, classes):
    write_images("first", classes=("a", "b")), write_images("second", classes=classes)
    parent = last(train(*OWN, "model.conditional=true", "data.root=first", folder="parent"))
    run = train(*OWN, "model.conditional=true", "data.root=second", *STILL)
    fresh = [
        name
        for name, weight in last(run)["critic"].items()
        if gap({0: weight}, {0: parent["critic"][name]}) > 1e-9
    ]
    assert fresh[0].endswith("by_class.weight")
    assert (
        len(fresh) == 1
        and f"start from new weights: critic.{fresh[0]}, generator.codes.weight\n"
        in (run / "train.log").read_text()
    )
    assert torch.equal(last(run)["critic"]["0.bias"], parent["critic"]["0.bias"])


def test_weights_that_do_not_fit_are_named(train, refused):
    train("model=wide", folder="parent")
    refused(
        r"do not fit: critic\.0\.bias, critic\.0\.weight",
        "train",
        *arguments("init=parent", "model=wide", "model.critic.filters=8"),
    )
    other = ("model=wide", "model.generator._target_=wgan.networks.DeepGenerator")
    refused(
        "weights are for wgan.networks.WideGenerator", "train", *arguments("init=parent", *other)
    )
    refused("nowhere does not exist", "train", *arguments("init=nowhere"))


@pytest.mark.parametrize("recipe", ["digits", "photos"])
@pytest.mark.parametrize("gains", [True, False])
def test_labels_may_come_or_go_and_the_rest_is_kept(train, recipe, gains):
    parent = last(train(f"experiment={recipe}", f"model.conditional={not gains}", folder="parent"))
    child = last(train(f"experiment={recipe}", f"model.conditional={gains}", *STILL))
    for role, source in ("critic", "critic"), ("generator", "averaged_generator"):
        for name, weight in parent[source].items():
            if not re.search("codes|by_class|directions|offsets", name):
                start = weight.flatten()[:14]  # of the first dense layer, only the latent's columns
                assert any(
                    w.numel() >= len(start)
                    and (w.flatten()[: len(start)] - start).abs().max() < 1e-6
                    for w in child[role].values()
                ), name
