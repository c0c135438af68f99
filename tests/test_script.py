"""The command in docs/from-a-script.md trains as examples/script.py does."""

import re
from unittest import mock

import pytest
import torch

from examples import script
from tests.harness import ROOT, curve, gan_of, gap, last

PAGE = (ROOT / "docs/from-a-script.md").read_text("utf-8")
WORDS = re.search(r'script="(.*?)"', PAGE, re.DOTALL)[1].split()
ITERATIONS = 3


def test_ddp_has_the_scripts_costs_and_weights(train):
    torch.manual_seed(0)
    G, D = script.Generator().double(), script.Critic().double()
    torch.save(G.state_dict(), "G.pt")
    torch.save(D.state_dict(), "D.pt")
    words = *WORDS, "precision=fp64", f"train.iterations={ITERATIONS}"
    run = train(*words, "parallel=ddp", "init_generator=G.pt", "init_critic=D.pt")

    # Hand the script the run's draws, in the order in which it asks for them.
    sampler, loader, latents, eps = gan_of(*words).sampler, [], [], []
    for i in range(ITERATIONS):
        batches = [sampler.for_critic(i, step) for step in range(script.N_CRITIC)]
        loader += [(batch.images.double() / 127.5 - 1, None) for batch in batches]
        latents += [
            batch.latents[..., None, None] for batch in (*batches, sampler.for_generator(i))
        ]
        eps += [batch.eps for batch in batches]
    with (
        mock.patch("torch.randn", side_effect=latents),
        mock.patch("torch.rand", side_effect=eps),
        mock.patch.object(script, "ITERATIONS", ITERATIONS),
    ):
        costs = list(script.train(G, D, loader, "cpu"))

    for tag, expected in zip(("cost/D", "cost/G"), zip(*costs, strict=True), strict=True):
        assert [value for _, value in curve(run, tag)] == pytest.approx(
            expected, rel=1e-6
        )  # float32
        assert last(run)["summary"]["costs"][tag] == pytest.approx(expected[-1], abs=1e-8)
    for role, network in ("generator", G), ("averaged_generator", G), ("critic", D):
        assert gap(network.state_dict(), last(run)[role]) < 1e-8
    assert gap(torch.load("D.pt"), D.state_dict()) > 1e-4
    shown = re.search(r"```text\n.*?\n(.*?)```", PAGE, re.DOTALL)[1]
    assert shown in (run / "train.log").read_text()
