"""Networks are taken as they are written."""

import shutil
from pathlib import Path

import pytest
import torch

import wgan as package
from tests.harness import ROOT, TRAIN, USUAL, arguments, gan_of, last, net, own_loss, probed
from wgan.config.findings import slice_size


def test_the_example_works_from_the_working_folder_in_workers(start):
    shutil.copy(ROOT / "examples" / "my_nets.py", ".")
    own = [f"model.{role.lower()}._target_=my_nets.{role}" for role in ("Generator", "Critic")]
    rest = (
        "model.pixel_range=[-1,1]",
        "+model.critic.width=6",
        "parallel=ddp",
        "hydra.run.dir=run",
    )
    output = start(*TRAIN, *arguments(*own, *rest)).succeed()
    assert "slower" not in output and "Slices" not in output
    assert last("run")["critic"]["0.weight"].shape == (6, 1, 4, 4)


def test_a_tanh_generator_meets_real_images_in_its_range(train):
    gan, seen = gan_of(net("generator", "TanhGenerator")), []
    critic = gan.networks.loss.critic
    gan.networks.loss.critic = lambda D, real, *rest: seen.append(real) or critic(D, real, *rest)
    gan.step()
    assert (seen[0].min(), seen[0].max()) == (-1, 1)
    samples = package.load(train(net("generator", "TanhGenerator")), trust=True).sample(20)
    assert 0 < samples.min() < 0.4 < samples.mean() < 0.6


@pytest.mark.parametrize("seed", range(10))
def test_the_range_is_found_whatever_the_first_weights(seed):
    for name, expected in ("TutorialGenerator", (-1, 1)), ("Generator", (0, 1)):
        for recipe in "digits", "photos":
            setup = probed(net("generator", name), f"seed={seed}", f"experiment={recipe}")
            assert setup.config.model.pixel_range == expected


@pytest.mark.parametrize(
    ("generator", "critic"), [("TutorialGenerator", "TutorialCritic"), ("Flat", "DenseCritic")]
)
def test_the_usual_scripts_shapes_work_unchanged(train, wgan, generator, critic):
    run = train(net("generator", generator), net("critic", critic))
    model = package.load(run, trust=True)
    assert model.critic(model.generator(torch.randn(3, model.latent_size))).shape == (3,)
    assert model.sample(3).shape == (3, 1, 28, 28)
    assert wgan("export", run, "--trust", "--out", "model.pt2").status == 0


def test_a_weight_trains_when_a_sample_uses_it():
    gan = gan_of("model.conditional=true", net("critic", "Heads"), "train.batch_size=8")
    before = [head.weight.detach().clone() for head in gan.critic.network.heads]
    for _ in range(4):
        gan.step()
    labels = {int(y) for i in range(4) for y in gan.sampler.for_critic(i, 0).labels}
    assert max(labels) >= 5
    for label in labels:
        assert (gan.critic.network.heads[label].weight - before[label]).abs().max() > 1e-3


def test_what_is_frozen_or_never_used_stays_as_it_is():
    for name, part in ("FrozenCritic", "0."), ("Critic", "spare."):
        gan = gan_of(net("critic", name))
        before = {key: value.clone() for key, value in gan.state_dict()["critic"].items()}
        gan.step()
        for key, value in gan.state_dict()["critic"].items():
            assert torch.equal(value, before[key]) == key.startswith(part), key
        assert not gan.probe.sliced


def test_our_keywords_do_not_replace_the_users_defaults(train):
    assert probed(net("critic", "Defaults")).config.model.critic == {
        "_target_": "tests.nets.Defaults",
        "norm": "none",  # for which it has no default
    }
    run = train(net("critic", "Defaults"), "model.critic.filters=32")  # typed, though it is ours
    assert len(last(run)["critic"]["conv.weight"]) == 32
    assert gan_of("loss._target_=examples.hinge.Hinge").networks.loss.weight == 1
    assert gan_of(own_loss("OneSided")).networks.loss.weight == 2


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        (net("generator", "NoisyByOthers"), "the generator draws random numbers from Python's"),
        (net("critic", "RandomSlope"), "the critic draws random numbers that cannot be dealt"),
        (net("critic", "DroppingAttention"), "the critic draws random numbers that cannot"),
        (net("critic", "DroppingAgain"), "the critic draws random numbers that cannot"),
        (net("critic", "SharedNoise"), "the critic draws random numbers that cannot"),
        (net("critic", "DroppingTokens"), "the critic draws random numbers that cannot"),
        (f"{own_loss('Concatenating')} {net('critic', 'Dropping')}", "loss with this critic draws"),
        (net("critic", "FirstRowsNoise"), "the critic mixes samples"),
        (net("generator", "Reassigning"), "the generator writes mean"),
        (net("critic", "Recording"), "the critic writes highest"),
        (net("critic", "Ageing"), "the critic writes calls"),
        (net("critic", "Grouping"), "the critic mixes samples"),
        (own_loss("Averaged"), "the loss mixes samples"),
        (own_loss("Anchored"), "the loss writes anchor"),
        (f"{own_loss('OneByOne')} {net('critic', 'Dropping')}", "loss with this critic draws"),
        (f"{own_loss('OneByOne')} {net('critic', 'Replacing')}", "loss with this critic writes"),
        (f"{net('critic', 'Dropping')} parallel.micro_batch=8", "under parallel.micro_batch"),
        (
            f"{net('generator', 'QuietlyNoisy')} parallel.exact=true",
            "the generator draws random numbers under parallel.exact",
        ),
    ],
)
def test_the_probes_find_why_a_run_needs_slices(override, reason):
    setup = probed(*override.split(), "train.batch_size=32")
    (line,) = (note for note in setup.trainer().notes if note.startswith("Slices"))
    assert line.startswith("Slices of 8 samples, since") and reason in line
    assert not any("WARNING" in note for note in setup.trainer().notes)


def test_buffers_that_depend_on_the_labels_need_slices():
    setup = probed("model.conditional=true", net("critic", "SpectralHeads"), "train.batch_size=128")
    assert setup.probe.sliced and "the critic writes heads." in setup.probe.reasons[0]


@pytest.mark.parametrize("batch", [2, 32])
@pytest.mark.parametrize(
    ("override", "line"),
    [
        (net("generator", "QuietlyNoisy"), "Random numbers in the generator are drawn for each"),
        (own_loss("InstanceNoise"), "Random numbers in the loss"),
        (f"{own_loss('OneSided')} {net('critic', 'Dropping')}", "numbers in the critic"),
        (" ".join(USUAL), "Random numbers in the generator and the critic"),
        ("model.critic.norm=spectral", "Buffers in the critic depend on the weights alone"),
        (f"{net('critic', 'PowerIterating')} parallel.micro_batch=1", "Buffers in the critic"),
        (f"{net('critic', 'Replacing')} {own_loss('OneSided')}", "Buffers in the critic"),
        (net("generator", "SpectralTanh"), "Buffers in the generator"),
    ],
)
def test_dropout_noise_and_spectral_norm_need_no_slices(override, line, batch):
    setup = probed(*override.split(), f"train.batch_size={batch}")
    log = "\n".join(setup.trainer().notes)
    assert line in log and "WARNING" not in log and not setup.probe.sliced


@pytest.mark.parametrize("norm", ["none", "group", "batch"])
@pytest.mark.parametrize("model", ["sharp", "wide", "deep", "fast", "photo"])
def test_the_shipped_networks_need_no_slices(model, norm):
    norms = (f"model.{role}.norm={norm}" for role in ("generator", "critic"))
    setup = probed(f"model={model}", "loss=clip", *norms)
    assert not (setup.probe.sliced or setup.probe.faults or setup.config.parallel.micro_batch)
    assert setup.probe.channels_last and setup.probe.one_pass == (norm != "batch")


def test_slices_divide_the_batch_and_are_multiples_of_4_where_it_is():
    assert [slice_size(batch) for batch in (1, 8, 50, 64, 256, 11)] == [1, 4, 10, 16, 64, 11]
    for batch in range(1, 600):
        assert batch % slice_size(batch) == 0 and (batch % 4 or slice_size(batch) % 4 == 0)


def test_a_critic_that_takes_only_multiples_of_4_gets_no_other_size(train):
    scored = ("log.evaluate_every=2", "log.evaluate_samples=10")
    run = train(net("critic", "Grouping"), "train.batch_size=8", *scored)
    assert (run / "samples" / "0000004.png").exists()


@pytest.mark.parametrize("name", ["NoisyByOthers", "Noisy"])
def test_samples_with_noise_repeat_and_leave_the_callers_numbers(train, name):
    model = package.load(train(net("generator", name)), trust=True)
    state = torch.get_rng_state()
    assert torch.equal(model.sample(13, seed=2)[:7], model.sample(7, seed=2))
    assert torch.equal(state, torch.get_rng_state())


def test_a_generator_without_noise_draws_only_the_samples_asked_for(train):
    model, sizes = package.load(train(net("generator", "Generator")), trust=True), []
    model.generator.generator.register_forward_pre_hook(lambda _, x: sizes.append(len(x[0])))
    model.sample(3)
    assert sizes == [3]


def test_an_awkward_but_sound_critic_trains_without_a_warning(train):
    log = (train(net("critic", "Attending")) / "train.log").read_text()
    assert "The critic is tests.nets.Attending\n" in log and "device count" not in log


def test_a_script_that_parses_its_arguments_is_named(start):
    Path("my_script.py").write_text("import argparse\nargparse.ArgumentParser().parse_args()\n")
    result = start(*TRAIN, *arguments("model.critic._target_=my_script.Critic")).result()
    assert result.status == 1 and "my_script.py exits" in result.output, result.output
    assert "__main__" in result.output


def test_the_range_is_found_behind_spectral_norm():
    assert probed(net("generator", "SpectralTanh")).config.model.pixel_range == (-1, 1)


def test_which_weights_are_seldom_used_does_not_depend_on_the_micro_batch():
    heads = "model.conditional=true", net("critic", "Heads"), "train.batch_size=16"
    found = [
        probed(*heads, f"parallel.micro_batch={n}").probe.unused_parameters for n in (1, 4, 16)
    ]
    assert found[0] == found[1] == found[2] and len(found[0]["critic"]) == 20


def test_a_layer_behind_a_lambda_counts_as_used():
    assert probed(net("generator", "Capturing")).probe.unused_parameters["generator"] == ()
