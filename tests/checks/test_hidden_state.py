"""State and draws that the devices would not share are handled, refused, or stop the run."""

import pytest
import torch

from tests.harness import arguments, gap, last, net, own_loss, probed, summary, trace_of

LATE = "+model.critic.how="


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (
            net("generator", "FadingIn"),
            "generator counts in the plain attribute calls.*register_buffer",
        ),
        (net("generator", "CountingInATensor"), "plain attribute calls.*register_buffer"),
        (own_loss("Counting"), "loss counts in the plain attribute calls.*register_buffer"),
        (own_loss("CountingInADict"), "counts in the plain attribute schedule.state.step,"),
        (net("critic", "KeepingAVector"), r'keeps state in the plain attribute u.*\("u", first_'),
        (own_loss("CountingUpdates"), "plain attribute updates.*register_buffer"),
        (net("critic", "CallingBackward"), r"critic calls backward\(\).*torch\.autograd\.grad"),
    ],
)
def test_a_new_run_is_refused_and_a_saved_one_goes_on(train, wgan, refused, override, message):
    for command in "train", "verify":
        refused(message, command, *arguments(override))
    # A run from before the refusal: the class that each one extends has the same weights.
    key, _, target = override.partition("=")
    sound = {"loss": "Plain", "generator": "Generator", "critic": "Critic"}[key.split(".")[-2]]
    saved = last(train(f"{key}=tests.nets.{sound}"))
    node = saved["config"]["loss"] if sound == "Plain" else saved["config"]["model"][sound.lower()]
    node["_target_"] = target
    torch.save(saved, "earlier.pt")
    result = wgan("train", "resume=earlier.pt", "trust=true", "train.iterations=6")
    assert result.status == 0 and "WARNING: the device count can change" in result.output


@pytest.mark.parametrize("mode", ["single", "dp", "ddp"])
@pytest.mark.parametrize(
    ("how", "source"), [("shared", "torch"), ("python", "Python"), ("recomputed", "torch")]
)
def test_a_late_draw_that_cannot_be_dealt_stops_the_run(refused, how, source, mode):
    words = net("critic", "LateByWeight"), LATE + how, f"parallel={mode}", "hydra.run.dir=run"
    refused(f"iteration 1, .* from {source}'s generator.*randn_like", "train", *arguments(*words))


@pytest.mark.parametrize("how", ["python", "recomputed"])
def test_with_slices_only_dp_stops_at_it_and_ddp_resumes(train, wgan, refused, how):
    words = net("critic", "LateByCount"), LATE + how, "precision=fp64", "checkpoint.every=1"
    expected = last(train(*words, folder="single"))["critic"]
    refused("parallel=ddp", "train", *arguments(*words, "parallel=dp", "hydra.run.dir=run"))
    assert summary("run")["status"] == "interrupted"
    assert wgan("train", "resume=run", "trust=true", "parallel=ddp").status == 0
    assert gap(expected, last("run")["critic"]) < 1e-8


@pytest.mark.parametrize("name", ["LateByCount", "LateByWeight"])
@pytest.mark.parametrize("how", ["noise", "dropout"])
def test_a_late_draw_does_take_place(name, how):
    quiet, drawing = (trace_of(net("critic", name), LATE + each) for each in ("none", how))
    assert gap(quiet, drawing) > 1e-3


def test_recomputed_batch_norm_has_the_gradients_of_plain_batch_norm():
    plain, again = (
        trace_of(net("generator", name), "precision=fp64", "parallel=dp")
        for name in ("Normalising", "NormalisingAgain")
    )
    weights = [name for name in plain if "running" not in name and "batches" not in name]
    assert gap(*({name: trace[name] for name in weights} for trace in (plain, again))) < 1e-8


def test_batch_norm_in_a_loss_needs_the_whole_batch_unless_the_run_began_without(
    train, wgan, refused
):
    words = own_loss("Perceptual"), "parallel.micro_batch=5"
    refused("loss has BatchNorm.*whole batch.*eval mode", "train", *arguments(*words))
    saved = last(train(words[0]))
    saved["config"]["parallel"]["micro_batch"] = 5
    torch.save(saved, "earlier.pt")
    assert wgan("train", "resume=earlier.pt", "trust=true", "train.iterations=5").status == 0


def test_values_that_are_only_recorded_are_no_fault():
    assert not probed(net("critic", "KeepingAHistory")).probe.faults


def test_a_penalty_that_comes_later_rules_out_batch_norm_in_the_critic(refused):
    words = "loss._target_=examples.lazy_penalty.LazyR1", "model.critic.norm=batch"
    refused("critic has BatchNorm.*penalty", "train", *arguments(*words))


def test_a_buffers_name_does_not_decide_what_can_be_captured():
    setup = probed(net("generator", "Fourier"), "compile=true")
    assert setup.probe.uncapturable is None and setup.gan().graph
