import re

import pytest

from tests.harness import arguments, net, write_images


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


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (net("critic", "Mixing"), "critic mixes samples"),
        (net("generator", "Noisy"), "generator draws its own random numbers"),
        (net("critic", "Remembering"), "critic writes seen"),
        (net("critic", "CallingBackward"), r"critic calls backward\(\)"),
    ],
)
def test_networks_that_break_the_guarantee_fail(wgan, network, cause):
    result = wgan("verify", *arguments(network, "parallel=dp", "parallel.devices=2"))
    assert result.status == 1 and "Traceback" not in result.output
    assert results(result.output)["dp"] == results(result.output)["ddp"] == "FAIL"
    assert re.search(
        r"dp: the first to differ is (critic|generator)\.\S+ at iteration 1", result.output
    )
    assert re.search(f"Likely cause: the {cause}", result.output), result.output
