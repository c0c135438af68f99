"""`wgan.train`, and the model that it returns."""

import os
import random
import signal
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
import torch

import wgan
from tests.harness import PATIENCE, ROOT, arguments, gap, last, net, state, summary
from wgan.core.gan import Gan


def settings():
    handlers = [
        signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    ]
    numbers = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    of_torch = (
        torch.get_num_threads(),
        torch.get_float32_matmul_precision(),
        torch.is_grad_enabled(),
    )
    more = torch.get_default_dtype(), torch.backends.cuda.flash_sdp_enabled(), dict(os.environ)
    return sys.stdout, sys.stderr, handlers, Path.cwd(), numbers, of_torch, more


def test_it_trains_as_the_command_does_and_leaves_the_caller_as_it_was(train):
    expected = state(train(net("critic", "Dropping")))
    torch.set_float32_matmul_precision("high"), torch.backends.cuda.enable_flash_sdp(True)
    torch.set_num_threads(2)
    try:
        torch.set_default_dtype(torch.float64)
        with torch.no_grad():
            before = settings()
            models = [
                wgan.train(*arguments(net("critic", "Dropping"), "hydra.job.chdir=true"))
                for _ in range(2)
            ]
            with pytest.raises(wgan.UserError, match=r"train\.lr must be"):
                wgan.train("train.lr=fast")
            assert settings() == before
    finally:
        torch.set_default_dtype(torch.float32), torch.set_float32_matmul_precision("highest")
    assert sorted(Path("outputs").resolve().iterdir()) == [model.run for model in models]
    for model in models:
        assert gap(expected, state(model.run)) == 0 and model.summary == summary(model.run)


@pytest.mark.parametrize(
    "words",
    [("-m", "seed=0"), ("seed=0,1",), ("sweep=optuna",), ("nonsense",), ("model=1",), (["a"],)],
)
def test_bad_input_is_a_user_error(words):
    with pytest.raises(wgan.UserError):
        wgan.train(*words)
    assert not list(Path().iterdir())


def test_ctrl_c_saves_and_raises_and_the_next_call_goes_on(monkeypatch):
    step, words = Gan.step, arguments("train.iterations=9", "resume=auto", "hydra.run.dir=run")
    with monkeypatch.context() as patch:
        patch.setattr(Gan, "step", lambda gan: (step(gan), signal.raise_signal(signal.SIGINT)))
        with pytest.raises(KeyboardInterrupt):
            wgan.train(*words)
    assert last("run")["iteration"] == 2
    assert wgan.train(*words).summary["iteration"] == 9


def test_the_callers_inference_mode_and_autocast_do_not_reach_the_run(train, run):
    with torch.inference_mode(), torch.autocast("cpu"):
        model = wgan.train(*arguments())
        model.critic(torch.zeros(2, 1, 28, 28))
        assert torch.is_inference_mode_enabled() and torch.is_autocast_enabled("cpu")
    assert gap(state(run), state(model.run)) == 0
    images = torch.rand(2, 1, 28, 28, requires_grad=True)
    assert torch.autograd.grad(model.critic(images).sum(), images)[0].any()


def test_the_networks_are_ordinary_modules():
    model = wgan.train(*arguments("model=photo", "model.conditional=true"))
    z, labels = torch.randn(3, model.latent_size, requires_grad=True), torch.tensor([1, 2, 3])
    images = model.generator(z, labels)
    scores = model.critic(images, labels)
    scores.sum().backward()
    assert isinstance(model.critic, torch.nn.Module) and scores.shape == (3,) and z.grad.any()
    assert 0 <= images.min() < images.max() <= 1 and images.view(3, -1).shape == (3, 784)
    assert all(
        w.grad is not None for w in (*model.generator.parameters(), *model.critic.parameters())
    )
    with pytest.raises(wgan.UserError, match="label"):
        model.generator(z)
    assert model.generator.to("meta")(z.to("meta"), labels.to("meta")).is_meta


SCRIPT = """
import sys, torch, wgan

class Mine(wgan.Loss):
    def critic(self, D, real, fake, eps):
        return {"cost": D(fake) - D(real)}

for mode in "ddp", "dp", "ddp":
    assert wgan.train(*sys.argv[1:], f"parallel={mode}").summary["devices"] == 2
wgan.train(*sys.argv[1:], "loss._target_=__main__.Mine")
try:
    wgan.train(*sys.argv[1:], "loss._target_=__main__.Mine", "parallel=ddp")
except wgan.UserError as error:
    print(error)
"""


@pytest.mark.slow
def test_a_script_needs_no_main_guard_in_any_mode(start):
    Path("script.py").write_text(SCRIPT)
    output = start(sys.executable, "script.py", *arguments()).succeed()
    assert output.count("Finished") == 4 and "parallel=ddp cannot import it" in output


@pytest.mark.slow
def test_the_notebook_runs_in_a_short_form():
    notebook = nbformat.read(ROOT / "examples" / "notebook.ipynb", 4)
    short = arguments("log.evaluate_every=4", "log.evaluate_samples=20")
    assert notebook.cells[1].source.startswith("ITERATIONS, FIT_STEPS, MORE =")
    notebook.cells[1].source = f"ITERATIONS, FIT_STEPS, MORE = 4, 2, {short}"
    nbclient.NotebookClient(notebook, timeout=PATIENCE).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 4
    text = "".join(output.get("text", "") for output in outputs)
    assert "4/4 [" in text and "of 16 recovered" in text
