"""`init_generator` and `init_critic`: a script's saved weights start a network."""

import re
from argparse import Namespace
from pathlib import Path

import pytest
import torch
from torch import nn

from tests import nets
from tests.harness import arguments, gan_of, gap, last, net

OWN = net("generator", "UsualGenerator"), net("critic", "UsualCritic")


def generator():
    network = nets.UsualGenerator(14)
    network(torch.randn(3, 14))  # so that BatchNorm's buffers are not the initial ones
    return network


def start_from(content, *words):
    torch.save(content, path := Path("G.pt").resolve())
    return gan_of(*OWN, f"init_generator={path}", *words)


FORMS = {
    "plain": lambda g: g.state_dict(),
    "DataParallel or DDP": lambda g: nn.DataParallel(g).state_dict(),
    "compiled": lambda g: torch.compile(g).state_dict(),
    "compiled DDP": lambda g: torch.compile(nn.DataParallel(g)).state_dict(),
    "a compiled layer": lambda g: nn.Sequential(torch.compile(g[0]), *g[1:]).state_dict(),
    "a script's checkpoint": lambda g: {
        "epoch": 3,
        "G": g.state_dict(),
        "D": nets.UsualCritic().state_dict(),
        "optimizer": torch.optim.Adam(g.parameters()).state_dict(),
    },
    "one module for both": lambda g: nn.ModuleDict({"G": g, "D": nets.UsualCritic()}).state_dict(),
    "a list": lambda g: [nets.UsualCritic().state_dict(), g.state_dict()],
    "no batch counts": lambda g: {k: v for k, v in g.state_dict().items() if "tracked" not in k},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_to_save_gives_the_same_start(form):
    network = generator()
    gan = start_from(FORMS[form](network))
    for started in gan.generator.network, gan.ema.network:
        pair = (
            {k: v for k, v in n.state_dict().items() if "tracked" not in k}
            for n in (network, started)
        )
        assert gap(*pair) == 0
    assert gap(gan_of(*OWN).critic.network.state_dict(), gan.critic.network.state_dict()) == 0


def test_float64_keeps_its_digits():
    state = {name: x.double() / 3 if x.dim() else x for name, x in generator().state_dict().items()}
    assert gap(state, start_from(state, "precision=fp64").generator.network.state_dict()) == 0


def test_they_start_workers_win_over_init_and_are_not_needed_again(train, wgan):
    critic = nets.UsualCritic()
    torch.save(critic.state_dict(), "D.pth")
    parent = train(*OWN, folder="parent")
    run = train(*OWN, "init_critic=D.pth", f"init={parent}", "parallel=ddp", "train.lr=1e-12")
    for name, weight in critic.named_parameters():
        torch.testing.assert_close(last(run)["critic"][name], weight.data)
    assert torch.allclose(
        last(run)["generator"]["0.weight"], last(parent)["averaged_generator"]["0.weight"]
    )
    assert "D.pth" in (run / "train.log").read_text()
    Path("D.pth").unlink()
    assert wgan("train", f"resume={run}", "trust=true", "train.iterations=5").status == 0


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("was_run"),)


def without(name):
    return lambda g: {k: v for k, v in g.state_dict().items() if k != name}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (without("2.running_mean"), r"lacks 2\.running_mean\."),
        (lambda g: g.state_dict() | {"extra.bias": torch.ones(1)}, r"no place for extra\.bias\."),
        (
            lambda g: nn.DataParallel(nets.UsualGenerator(100)).state_dict(),
            r"0\.weight is 196×100 in the file, and 196×14 in the network\.$",
        ),
        (lambda g: nets.UsualCritic().state_dict(), r"lacks 0\.weight, .* more"),
        (lambda g: {"G": g.state_dict(), "G_ema": g.state_dict()}, "several .*: G, G_ema"),
        (lambda g: g.state_dict() | {"0.weight": g[0].weight / 0}, r"0\.weight is not finite"),
        (lambda g: g, r"more than tensors.*state_dict\(\)"),
        (lambda g: {"G": g.state_dict(), "x": Payload()}, "more than tensors"),
        (lambda g: {"G": g.state_dict(), "args": Namespace()}, r"values: argparse\.Namespace\."),
        (lambda g: [1, 2], "holds no state dict"),
    ],
)
def test_what_does_not_fit_is_named(refused, content, message):
    torch.save(content(generator()), "G.pt")
    output = refused("init_generator: .*G.pt", "train", *arguments(*OWN, "init_generator=G.pt"))
    assert re.search(message, output), output
    assert [path.name for path in Path().iterdir()] == ["G.pt"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.pt", "No such file"),
        ("text.pt", "torch.save"),
        ("cut.pt", "torch.save"),
        (".", "directory"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(refused, name, message):
    Path("text.pt").write_text("version https://git-lfs\n")
    torch.save(generator().state_dict(), "cut.pt")
    Path("cut.pt").write_bytes(Path("cut.pt").read_bytes()[:500])
    refused(f"init_critic: .*{message}", "train", *arguments(f"init_critic={name}"))
