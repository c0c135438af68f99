import re

import pytest
import torch

from tests.harness import arguments, net, probed, write_images
from wgan import verify

TWO = ("parallel=dp", "parallel.devices=2")


def results(output):
    return dict(re.findall(r"(?m)^(\S.*?)  +.*?(pass|FAIL)$", output))


def test_colour_images_with_classes_pass_on_uneven_shards(wgan):
    root = write_images("images", classes=("a", "b"))
    own = ("data=folder", f"data.root={root}", "data.size=16", "model.conditional=true")
    result = wgan("verify", *arguments(*own, "parallel=dp", "parallel.devices=2"))
    assert result.status == 0, result.output
    assert "batch 11" in result.output
    rows = results(result.output)
    assert {"dp", "ddp", "ddp, exact in fp32", "tuned penalty against plain"} < rows.keys()
    assert set(rows.values()) == {"pass"}


@pytest.mark.parametrize(("example", "sliced"), [("stylegan", True), ("dcgan", False)])
def test_the_examples_pass(wgan, example, sliced):
    own = [
        f"model.{role.lower()}._target_=examples.{example}.{role}"
        for role in ("Generator", "Critic")
    ]
    narrow = (
        "+model.generator.width=8",
        "+model.critic.width=8",
        "loss._target_=examples.hinge.Hinge",
    )
    result = wgan("verify", *arguments(*own, *narrow, "train.batch_size=12", *TWO))
    assert result.status == 0 and "WARNING: the device" not in result.output, result.output
    assert ("Slices of 4 samples" in result.output) == sliced
    assert f"batch {12 if sliced else 13}" in result.output


@pytest.mark.slow
def test_a_network_that_breaks_the_guarantee_fails(wgan):
    result = wgan("verify", *arguments(net("generator", "Clocked"), *TWO))
    assert result.status == 1 and "Traceback" not in result.output
    assert results(result.output)["dp"] == results(result.output)["ddp"] == "FAIL"
    assert re.search(
        r"dp.*: the first to differ is (critic|generator)\.\S+ at iteration 1", result.output
    )
    assert "Likely cause: the generator gives another result each time" in result.output


@pytest.mark.slow
def test_each_row_has_its_own_result(wgan):
    rows = results(wgan("verify", *arguments(net("critic", "PickyWorker"), *TWO)).output)
    assert [mode for mode in rows if rows[mode] == "FAIL"] == ["ddp, exact in fp32"]


@pytest.mark.parametrize(
    ("overrides", "against_cpu"),
    [((), True), ([net("critic", "Dropping")], True), ([net("critic", "RandomSlope")], False)],
)
def test_the_rows_for_one_gpu(monkeypatch, overrides, against_cpu):
    """What each row would run. tests/test_gpu.py runs them."""
    trainer = probed(*overrides).trainer()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)

    def layout(job):
        return job.config.device, job.config.parallel.name, job.config.parallel.devices

    monkeypatch.setattr(verify.Checks, "_here", lambda _, job, *how: lambda: layout(job))
    monkeypatch.setattr(
        verify, "launch", lambda count, _, __, jobs, *more: [(count, *layout(j)) for j in jobs]
    )
    checks = verify.Checks(trainer.job, trainer, (torch.device("cuda", 0),))
    rows = {check.mode: check for check in checks}
    assert rows["dp"].actual() == ("cuda", "dp", (0, 0))
    assert rows["ddp on gloo"].actual() == (2, "cuda", "ddp", (0, 0))
    assert rows["ddp on NCCL"].actual() == (1, "cuda", "ddp", (0,))
    assert ("generator differs" in " ".join(checks.left_out)) != against_cpu
    if against_cpu:
        row = rows["the GPU against the CPU"]
        assert (row.expected()[0], row.actual()[0]) == ("cpu", "cuda")
