"""A loss that is added to a clone as docs/architecture.md says: a class and a file."""

import re
import shutil
from pathlib import Path

import pytest

from tests.harness import FRESH_PYTHON, ROOT, arguments, last


@pytest.mark.slow
def test_the_manuals_loss_behaves_like_the_other_shipped_ones(start):
    for name in "wgan", "conf":
        shutil.copytree(ROOT / name, name)
    manual = (ROOT / "docs/architecture.md").read_text()
    code, file = re.findall(r"```(?:python|yaml)\n(.*?)```", manual, re.DOTALL)
    with Path("wgan/losses.py").open("a") as losses:
        losses.write(code)
    Path("conf/loss/hinge.yaml").write_text(file)

    def train(*words):
        result = start(*FRESH_PYTHON, "-m", "wgan", "train", *arguments(*words)).result()
        assert result.status == 0, result.output

    train("loss=hinge", "loss.margin=0.5", "hydra.run.dir=run")
    train("loss=hinge", "resume=run", "train.iterations=5")
    assert (last("run")["iteration"], last("run")["config"]["loss"]["margin"]) == (5, 0.5)

    # conf/ now knows the keyword, so it is no typo under another loss.
    Path("conf/experiment/mine.yaml").write_text("# @package _global_\nloss: {margin: 0.3}")
    train("experiment=mine", "hydra.run.dir=other")
