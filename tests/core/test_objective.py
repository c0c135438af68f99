"""What a loss can ask for, and what a critic may return."""

import pytest
import torch

import wgan as package
from tests.harness import (
    arguments,
    curve,
    gan_of,
    gap,
    job_of,
    net,
    own_loss,
    probed,
    trace_of,
    write_images,
)
from wgan.core.objective import BoundCritic

CONDITIONAL = "model.conditional=true"


@pytest.mark.parametrize("role", ["critic", "generator"])
def test_a_loss_gets_what_it_names(role):
    gan, seen = gan_of(CONDITIONAL, "train.augment=[shift]", own_loss("Plain")), {}

    def cost(D, real, fake, *eps, latents, G, labels, **others):
        seen.update(fake=fake, images=G(latents), latents=latents, labels=labels, others=others)
        return {"cost": D(fake)}

    setattr(gan.networks.loss, role, cost)
    batch = gan.sampler.for_critic(0, 0) if role == "critic" else gan.sampler.for_generator(0)
    gan.players[role].strategy.backward(batch, gan.critic.one)
    assert torch.equal(seen["latents"], batch.latents) and torch.equal(seen["labels"], batch.labels)
    torch.testing.assert_close(seen["images"], gan.networks.generator(batch.latents, batch.labels))
    assert not torch.allclose(seen["images"], seen["fake"]) and not seen["others"]
    assert seen["images"].requires_grad == (role == "generator")


def test_labels_need_a_conditional_run(refused):
    refused("needs `labels`.*model.conditional=true", "train", *arguments(own_loss("ByClass")))


def test_an_option_of_the_critic_is_not_taken_for_the_labels(refused):
    words = CONDITIONAL, net("critic", "WithAnOption")
    refused("neither the critic nor the loss", "train", *arguments(*words))
    notes = probed(*words, own_loss("ByClass")).trainer().notes
    assert "The labels go to the generator and the loss, and not to the critic" in notes


def test_the_generators_other_terms_are_logged(train):
    run = train(own_loss("ModeSeeking"))
    assert [step for step, value in curve(run, "cost/G_spread") if value > 0] == [1, 2, 3, 4]


def test_a_map_scores_by_its_mean_and_a_list_by_its_first_item():
    setup = probed(net("critic", "WithFeatures"))
    trainer, x = setup.trainer(), torch.rand(3, 1, 28, 28)
    D, expected = BoundCritic(trainer.gan.networks, None), trainer.gan.critic.network(x)
    torch.testing.assert_close(D.outputs(x), expected)
    torch.testing.assert_close(D(x), expected[0].mean((1, 2, 3)))
    assert isinstance(D.outputs(x), list)
    assert any("5×5" in note and "mean" in note and "sum" in note for note in trainer.notes)
    assert not any(
        "map" in note for note in probed(net("critic", "TutorialCritic")).trainer().notes
    )


def test_a_head_trains_only_if_the_loss_can_reach_it():
    critic = net("critic", "WithFeatures")
    assert probed(critic).probe.unused_parameters["critic"] == ("3.weight", "3.bias")
    setup = probed(critic, CONDITIONAL, own_loss("FeatureMatching"))
    assert setup.probe.unused_parameters["critic"] == () and not setup.probe.sliced


def test_a_saved_critic_without_labels_needs_none(train):
    run = train(net("critic", "WithFeatures"), CONDITIONAL, own_loss("FeatureMatching"))
    model = package.load(run, trust=True)
    images = model.sample(3)
    assert torch.equal(model.critic(images), model.critic(images, torch.arange(3)))


def test_a_loss_may_need_probabilities():
    assert not probed(net("critic", "Probability"), own_loss("CrossEntropy")).probe.sliced


@pytest.mark.parametrize("augment", ["[]", "[color,shift]"])
def test_a_loss_may_view_colour_images_and_their_gradients(train, augment):
    data = "data=folder", f"data.root={write_images('images')}", "data.size=16"
    assert curve(train(own_loss("Viewer"), *data, f"train.augment={augment}"), "cost/D")


@pytest.mark.parametrize("recipe", ["experiment=digits", "experiment=paper"])
@pytest.mark.parametrize(("name", "loss"), [("SameAsR1", "r1"), ("SameAsClip", "clip")])
def test_an_empty_subclass_trains_as_the_shipped_loss(name, loss, recipe):
    own, shipped = (trace_of(o, recipe, "precision=fp64") for o in (own_loss(name), f"loss={loss}"))
    assert gap(shipped, own) < 1e-8


def test_a_subclass_keeps_its_defaults_and_the_users_keys():
    assert gan_of(own_loss("WiderClip")).networks.loss.clip == 0.05
    config = job_of(own_loss("SameAsClip"), "train.lr=1e-4", "loss.clip=0.1").config
    assert (config.train.optimizer, config.train.lr, config.loss.clip) == ("rmsprop", 1e-4, 0.1)
