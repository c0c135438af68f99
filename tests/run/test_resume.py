import json
import re
import shutil
from pathlib import Path

import pytest
from torch.utils.tensorboard import SummaryWriter

from tests.harness import (
    USUAL,
    arguments,
    contents,
    curve,
    events,
    gap,
    last,
    net,
    own_loss,
    state,
    summary,
    wait_until,
    write_images,
)
from wgan.system.files import locked

EIGHT = ("train.iterations=8", "checkpoint.every=3")


def cut_short(run):
    """A copy of `run` as a kill would leave it: logged up to 8, but saved only up to 3."""
    copy = Path(shutil.copytree(run, "cut"))
    (copy / "summary.json").unlink()
    (copy / "checkpoints" / "0000003.pt").replace(copy / "checkpoints" / "last.pt")
    return copy


@pytest.mark.parametrize(
    "overrides",
    [
        ("log.gradients=true", "model.conditional=true", "parallel.micro_batch=4"),
        ("loss=clip", "model.generator.norm=batch"),
        ("precision=fp16", "train.batch_size=4"),
        (*USUAL, "log.gradients=true"),
        (net("generator", "NoisyByOthers"), "model.critic.norm=spectral", own_loss("Anchored")),
        ("train.augment=[flip,color,shift]", "loss=r3gan"),
    ],
)
def test_a_resume_has_the_uninterrupted_runs_bits(train, wgan, overrides):
    whole = train(*EIGHT, *overrides)
    cut = cut_short(whole)
    result = wgan("train", f"resume={cut}", "threads=1", "device=cpu", "trust=true")
    assert result.status == 0 and "Resuming at iteration 3" in result.output, result.output
    assert gap(state(whole), state(cut)) == 0
    assert curve(cut, "cost/D") == curve(whole, "cost/D")
    assert not list(Path().glob("outputs/*"))


@pytest.mark.parametrize(
    ("overrides", "mode", "tolerance"),
    [
        (("parallel.exact=true", "parallel.micro_batch=3"), "ddp", 0),
        (("precision=fp64",), "dp", 1e-8),
    ],
)
def test_a_resume_on_other_devices(train, wgan, overrides, mode, tolerance):
    whole = train(*EIGHT, *overrides)
    cut = cut_short(whole)
    layout = (f"parallel={mode}", "parallel.devices=3", "device=cpu")
    assert wgan("train", f"resume={cut}", *layout).status == 0
    assert summary(cut)["devices"] == 3 and gap(state(whole), state(cut)) <= tolerance


def test_what_is_inherited(train, wgan):
    run = train(
        "parallel=dp", "parallel.devices=3", "parallel.micro_batch=2", "loss=clip", "seed=7"
    )
    result = wgan("train", f"resume={run}", "train.iterations=6", "log.every=50", "loss.clip=0.05")
    assert "train.iterations changes from 4 to 6" in result.output
    config = last(run)["config"]
    assert config["parallel"] == {
        "name": "single",
        "devices": None,
        "micro_batch": 2,
        "exact": False,
        "timeout": 120,
    }
    assert (config["threads"], config["seed"], config["loss"]["clip"]) == (None, 7, 0.05)
    assert config["log"]["every"] == 50  # named, though it is the default


def test_an_extended_run_follows_the_new_schedule(train):
    """Up to iteration 2 the two schedules agree, and after it they do not."""
    common = ("train.decay=0.5", "resume=auto")
    whole = train("train.iterations=8", *common, folder="whole")
    train("train.iterations=2", *common)
    assert gap(state(whole), state(train("train.iterations=8", *common))) == 0


def test_another_experiment_is_refused_and_nothing_changes(train, wgan, refused):
    root = write_images("images")
    run = train("data=folder", f"data.root={root}")
    before = contents(run)
    for override, key in [
        ("model.latent_size=5", "model.latent_size"),
        ("experiment=paper", "model."),
        ("model.critic.norm=group", "model.critic.norm"),
        ("data=mnist", "data.name"),
        ("data.size=28", "data.size"),
        ("loss=clip", "loss.name"),
        ("seed=1", "seed"),
        (f"data.root={write_images('others', seed=1)}", "data.root"),
    ]:
        refused(
            f"{key}.*another experiment", "train", f"resume={run}", "train.iterations=9", override
        )
    refused("has done 4 already", "train", f"resume={run}", "train.iterations=3")
    refused("already holds a run", "train", *arguments(f"hydra.run.dir={run}"))
    with locked(run):
        refused("another run is using", "train", f"resume={run}", "train.iterations=9")
    finished = wgan("train", f"resume={run}")
    assert finished.status == 0 and "already finished" in finished.output
    assert before == contents(run)

    moved = root.rename("moved")
    assert wgan("train", f"resume={run}", "train.iterations=5", f"data.root={moved}").status == 0


def test_auto_starts_again_after_a_kill_before_the_first_checkpoint(train, run):
    shutil.rmtree(run / "checkpoints")
    assert [step for step, _ in curve(train("resume=auto"), "cost/D")] == [1, 2, 3, 4]


def test_a_run_that_starts_again_shows_nothing_of_its_first_try(wgan, train, tensorboard):
    first = arguments("train.lr=1e30", "hydra.run.dir=logs/run")
    assert wgan("train", *first).status == 3
    run = train("train.lr=3e-3", "resume=auto", folder="logs/run")
    for tag, records in events(run).items():
        steps = [step for step, _ in records]
        assert len(steps) == len(set(steps)), tag
    board = tensorboard("logs")
    wait_until(lambda: 4 in board.steps("run", "cost/D"))
    assert board.trials()["run"]["train.lr"] == 3e-3


@pytest.mark.parametrize("host", ["laptop", "104233", "104233.cluster.example", "192.168.0.1"])
def test_only_the_runs_own_event_files_are_cut(train, monkeypatch, host):
    monkeypatch.setattr("socket.gethostname", lambda: host)
    with SummaryWriter("run") as writer:
        writer.add_scalar("theirs", 1.0, 100)
    theirs = contents("run")
    shutil.rmtree(train() / "checkpoints")
    train("resume=auto")
    run = train("resume=auto", "train.iterations=5")
    assert theirs.items() < contents("run").items()
    assert [step for step, _ in curve(run, "cost/D")] == [1, 2, 3, 4, 5]


def test_a_damaged_event_file_is_named_unless_all_of_it_goes(train, run, refused):
    (path,) = run.glob("events.*")
    with path.open("r+b") as file:
        file.seek(12)
        file.write(b"\xff" * 20)
    before = contents(run)
    refused(f"{path.name} is damaged", "train", f"resume={run}", "train.iterations=5")
    assert contents(run) == before
    shutil.rmtree(run / "checkpoints")
    train("resume=auto")
    assert [step for step, _ in curve(run, "cost/D")] == [1, 2, 3, 4]


@pytest.mark.parametrize("damaged", range(3), ids=["overrides", "first events", "second events"])
def test_a_resume_that_is_refused_for_a_damaged_file_cuts_nothing(train, run, refused, damaged):
    train("resume=auto", *EIGHT)
    for path in run.glob("events.*"):
        with path.open("ab") as file:
            file.write(b"half a record, which a resume would cut")
    path = [run / ".hydra/overrides.yaml", *sorted(run.glob("events.*"))][damaged]
    with path.open("r+b") as file:
        file.seek(12)
        file.write(b"\xff" * 20)
    before = contents(run)
    refused(f"{path.name} is damaged", "train", f"resume={run}", "train.iterations=9")
    assert contents(run) == before


@pytest.mark.parametrize("name", ["checkpoints", "checkpoints/last.pt"])
def test_checkpoints_behind_a_dead_link_are_no_reason_to_start_again(train, run, refused, name):
    for numbered in run.glob("checkpoints/0*.pt"):
        numbered.unlink()
    (run / name).rename("unmounted")
    (run / name).symlink_to(Path("disk").resolve())
    before = contents(run)
    again = arguments("resume=auto", "hydra.run.dir=run", "train.iterations=5")
    refused(f"{name} is a link to .*disk, which is not there", "train", *again)
    assert contents(run) == before
    Path("unmounted").rename("disk")
    assert "Resuming at iteration 4" in (train(*again) / "train.log").read_text()


@pytest.mark.parametrize("intact", [0, 12], ids=["header", "body"])
@pytest.mark.parametrize("damage", [b"\x7f" * 4, bytes(64)], ids=["garbage", "zeros"])
def test_damage_amid_the_events_is_refused_and_at_their_end_is_cut(
    train, run, refused, damage, intact
):
    (path,) = run.glob("events.*")
    whole = path.read_bytes()
    second = 16 + int.from_bytes(whole[:8], "little")
    at = second + intact
    path.write_bytes(whole[:at] + damage + whole[at + len(damage) :])
    before = contents(run)
    refused(f"{path.name} is damaged", "train", f"resume={run}", "train.iterations=5")
    assert contents(run) == before
    path.write_bytes(whole + whole[:intact] + 10 * damage)  # as a power cut may leave it
    train("resume=auto", "train.iterations=5")
    assert path.read_bytes() == whole


def test_the_real_tensorboard_shows_one_curve_and_the_trial(train, wgan, tensorboard):
    cut = cut_short(train(*EIGHT))
    with next(cut.glob("events.*")).open("ab") as file:
        file.write(b"half a record, as a kill leaves it")
    assert wgan("train", f"resume={cut}", "train.lr=1e-4", "log.every=2").status == 0
    Path("logs").mkdir()
    cut.rename("logs/cut")
    board = tensorboard("logs")
    wait_until(lambda: 8 in board.steps("cut", "cost/D"))
    assert board.steps("cut", "cost/D") == [1, 2, 3, 4, 6, 8]
    (trial,) = board.trials().values()
    assert trial["train.lr"] == 4e-3  # TensorBoard keeps a run's first settings
    assert "cost/D" in trial


def test_a_stray_checkpoint_leaves_its_neighbours_alone(run, wgan):
    Path("checkpoints").mkdir()
    Path("checkpoints/last.pt").write_text("somebody else's")
    shutil.copy(run / "checkpoints" / "last.pt", "checkpoints/mine.pt")
    assert wgan("train", "resume=checkpoints/mine.pt", "train.iterations=5").status == 0
    assert Path("checkpoints/last.pt").read_text() == "somebody else's"
    assert [summary(run)["iteration"] for run in Path("outputs").iterdir()] == [5]


def test_a_run_with_slices_keeps_their_size(train, refused):
    run = train(net("critic", "RandomSlope"), "train.batch_size=32")
    assert last(run)["config"]["parallel"]["micro_batch"] == 8
    assert "Slices of 8 samples, since the critic draws" in (run / "train.log").read_text()
    again = ("train", f"resume={run}", "trust=true", "train.iterations=5")
    refused(
        "micro_batch is 8 in the saved run.*another experiment", *again, "parallel.micro_batch=4"
    )


@pytest.fixture(params=["experiment", "config"])
def own_file(request, wgan):
    """Runs with `resume=auto` from a file of the user's, which has these lines under `train`."""
    whole = wgan("train", "--cfg", "job", *arguments()).output

    def call(iterations, *lines):
        body = "".join(f"  {line}\n" for line in lines)
        if request.param == "config":
            text = whole
            for line in lines:
                text = re.sub(rf"(?m)^  {line.split(':')[0]}: .*", f"  {line}", text)
            Path("config.yaml").write_text(text)
            flags = ("-cp", ".")
        else:
            Path("experiment").mkdir(exist_ok=True)
            Path("experiment/mine.yaml").write_text(
                f"# @package _global_\ntrain:\n  average: 0.9\n{body}"
            )
            flags = ("--config-dir", ".", "experiment=mine")
        words = arguments(f"train.iterations={iterations}", "resume=auto", "hydra.run.dir=run")
        return wgan("train", *flags, *words)

    return call


def test_an_edit_of_the_users_file_is_applied_or_refused(own_file):
    assert own_file(2, "lr: 0.001", "decay: 0.5").status == 0
    result = own_file(3, "lr: 0.004")  # the default, and a line that has gone
    assert "train.lr changes from 0.001 to 0.004" in result.output, result.output
    assert "train.decay changes from 0.5 to 0.8" in result.output
    assert last("run")["config"]["train"]["lr"] == 0.004
    result = own_file(4, "optimizer: adam")
    assert result.status == 1 and "train.optimizer is muon in the saved run" in result.output


@pytest.mark.parametrize(
    "words", ["data=folder data.root=images", "model=deep", "experiment=smoke"]
)
def test_a_shipped_value_that_has_changed_is_no_edit(train, words):
    """The saved run is as an earlier release would have made it from the same command."""
    write_images("images")
    earlier = ("experiment=digits",) * ("folder" in words)
    run = train(*words.split(), *earlier, "train.settle=0.25", "train.generator_lr_factor=0.7")
    (run / ".hydra/overrides.yaml").write_text(json.dumps(words.split()))
    before = last(run)["config"]
    train(*words.split(), "resume=auto", "train.iterations=5")
    before["train"]["iterations"], before["resume"] = 5, "auto"
    assert last(run)["config"] == before


@pytest.mark.parametrize(
    ("edit", "key"),
    [("loss: {name: lp}", "loss.name"), ("defaults: [override /model: fast]", "model.")],
)
def test_an_edit_of_a_choice_in_the_users_experiment_is_refused(wgan, refused, edit, key):
    Path("experiment").mkdir()
    file, head = Path("experiment/mine.yaml"), "# @package _global_\nseed: 1\n"
    words = ("train", "-cd", ".", *arguments("experiment=mine", "resume=auto", "hydra.run.dir=run"))
    file.write_text(head)
    assert wgan(*words).status == 0
    file.write_text(f"{head}{edit}\n")
    refused(f"{key}.*another experiment", *words)


def test_a_failed_extension_leaves_the_finished_run_to_be_had_again(run, wgan):
    before, costs = state(run), curve(run, "cost/D")
    result = wgan("train", f"resume={run}", "train.iterations=9", "train.lr=1e30", "device=cpu")
    assert result.status == 3
    assert wgan("train", f"resume={run}", "device=cpu").status == 0
    assert summary(run)["status"] == "finished" and summary(run)["iteration"] == 4
    assert gap(before, state(run)) == 0 and curve(run, "cost/D") == costs
