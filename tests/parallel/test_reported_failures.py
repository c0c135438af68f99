"""The failures of docs/failures.md: the naive way goes wrong, and ours does not."""

import copy
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from benchmarks import usual_mistake
from tests.harness import gan_of, gap, in_workers, probed, trace_of
from wgan import UserError
from wgan.checks.health import check_weights
from wgan.core.objective import BoundCritic
from wgan.data.batch import Batch
from wgan.parallel.context import DistributedContext
from wgan.parallel.devices import Layout, layout_for
from wgan.parallel.distribute import distribute
from wgan.parallel.dp import DataParallel


class Naive(nn.Module):
    """Runs `body(network, x)` in each replica."""

    def __init__(self, network, body):
        super().__init__()
        self.network, self.body = network, body

    def forward(self, x):
        return self.body(self.network, x), {}


def on_two_replicas(network, body, x):
    layout = Layout((torch.device("cpu"),) * 2, 1, DistributedContext())
    return DataParallel(Naive(network, body), layout)(*((part,) for part in x.chunk(2)))[0]


def test_1_backward_in_forward_leaks_into_the_real_weights():
    def inner_backward(critic, x):
        x = x.detach().requires_grad_()
        critic(x).sum().backward()
        return x.grad

    gan, x = gan_of(), torch.rand(4, 1, 28, 28)
    ours = on_two_replicas(
        gan.networks, lambda pair, x: BoundCritic(pair, None).input_gradient(x), x
    )
    assert all(weight.grad is None for weight in gan.networks.parameters())
    naive = on_two_replicas(gan.networks.critic, inner_backward, x)
    assert all(weight.grad.any() for weight in gan.critic.weights)
    torch.testing.assert_close(ours, naive)


def test_2_a_large_batch_has_the_same_cost_on_one_device_and_three():
    """PyTorch has long mended this one, so there is no naive way left that fails."""
    large = ("train.batch_size=512", "parallel.exact=true", "parallel.micro_batch=128")
    one, three = trace_of(*large), trace_of(*large, "parallel=dp", "parallel.devices=3")
    assert gap(one, three) == 0 and abs(three["cost/D at iteration 5"]) < 100


class Toy(nn.Module):
    def __init__(self, second_order):
        super().__init__()
        self.second_order, self.d, self.g = second_order, nn.Linear(2, 1), nn.Linear(1, 2)
        for layer, weight, bias in (self.d, 2, -1), (self.g, 4, 1):
            nn.init.constant_(layer.weight, weight)
            nn.init.constant_(layer.bias, bias)

    def forward(self, factor, batch):
        costs = self.costs(batch.latents)
        return factor * costs.sum(0, keepdim=True), {"cost": costs.detach()}

    def costs(self, z):
        if not self.second_order:
            return self.d(self.g(z))[:, 0]
        costs = []
        for score in self.d(self.g(z))[:, 0]:
            gradients = torch.autograd.grad(score, (self.d.weight, self.d.bias), create_graph=True)
            costs.append(sum(gradient.sum() for gradient in gradients))
        return torch.stack(costs)


def known_answer(context, setup, latents):
    layout, z, found = layout_for(setup.config, context), torch.tensor(latents)[:, None], []
    for toy, part in (Toy(False), "d"), (Toy(True), "g"):
        trained = getattr(toy, part)
        terms = distribute(toy, trained, setup.config, setup.probe, layout).backward(
            Batch(z, z), torch.ones(())
        )
        found += [
            terms[0]["cost"][0].item(),
            *(w.grad.flatten().tolist() for w in trained.parameters()),
        ]
    return found


def known_answers_and_the_naive_way(context, setup):
    toy = Toy(False)
    z = torch.tensor([[1.0 + 2 * context.rank]])
    score, _ = DistributedDataParallel(toy)(1, Batch(z, z))
    score.sum().backward(create_graph=True)
    second = toy.d.weight.grad.sum() + toy.d.bias.grad.sum()
    toy.g.zero_grad()
    if second.requires_grad:
        second.backward()
    naive = None if toy.g.weight.grad is None else toy.g.weight.grad.flatten().tolist()
    return known_answer(context, setup, [1.0, 1.0]), known_answer(context, setup, [1.0, 3.0]), naive


# D(G(z)) of the first sample, its gradient for D; then their sum, and its gradient for G.
AT_1 = [19, [5, 5], [1], 11, [1, 1], [1, 1]]
AT_1_AND_3 = [19, [9, 9], [1], 11, [2, 2], [1, 1]]


@pytest.mark.parametrize("mode", ["single", "dp"])
@pytest.mark.parametrize("exact", ["false", "true"])
def test_3_known_answer_in_one_process(mode, exact):
    setup = probed(f"parallel={mode}", f"parallel.exact={exact}", "parallel.micro_batch=1")
    assert known_answer(DistributedContext(), setup, [1.0, 1.0]) == AT_1
    assert known_answer(DistributedContext(), setup, [1.0, 3.0]) == AT_1_AND_3


def test_3_a_second_backward_under_ddp():
    same, different, naive = in_workers(2, known_answers_and_the_naive_way, probed("parallel=ddp"))
    assert (same, different) == (AT_1, AT_1_AND_3)
    assert naive != [2, 2]


def test_4_batch_norm_sees_only_its_replicas_share():
    """That ours matches in every mode, buffers too, is in test_equivalence."""
    gan = gan_of("model.generator.norm=batch", "parallel=dp", "precision=fp64")
    batch = gan.sampler.for_generator(0)
    z = batch.latents
    whole, naive = (copy.deepcopy(gan.networks) for _ in range(2))
    expected = whole.generate(z, None)
    split = on_two_replicas(naive.generator, lambda network, z: network(z), z)
    assert (split - expected).abs().max() > 1e-2
    (terms,) = gan.generator.strategy.backward(batch, gan.generator.one)
    torch.testing.assert_close(terms["cost"], -whole.score(expected, None).detach())


class Hooked(nn.Conv2d):
    def __init__(self):
        super().__init__(1, 2, 3)
        self.register_buffer("average", torch.zeros(2))

    def forward(self, x):
        def remember(gradient):
            self.average = 0.99 * self.average + 0.01 * gradient.sum((0, 2, 3))

        output = super().forward(x)
        output.register_hook(remember)
        return output


def test_5_a_hooks_buffer_stays_zero():
    def as_a_stock_replica(network, x):
        network._buffers = dict(network._buffers)  # our first replica shares the module's
        return network(x)

    layer, x = Hooked(), torch.rand(4, 1, 5, 5)
    on_two_replicas(layer, as_a_stock_replica, x).sum().backward()
    assert not layer.average.any()
    layer(x).sum().backward()
    assert layer.average.all()

    gan = gan_of("parallel=dp", "log.gradients=true")
    gan.step()
    assert all(average.any() for average in gan.gradient_averages().values())


def overflow_on_one_rank_then_drift(context, setup):
    gan = setup.gan(context)
    gan.critic.scaler = torch.amp.GradScaler("cpu", init_scale=64.0)
    weight = gan.critic.weights[0]
    before = weight.detach().clone()
    hook = weight.register_hook(lambda g: g + (torch.inf if context.rank == 1 else 0))
    gan.step()
    skipped = torch.equal(weight, before), gan.critic.scaler.get_scale()
    hook.remove()
    gan.step()
    check_weights(gan)
    weight.data[0, 0, 0, 0] += 1e-6 * context.rank
    with pytest.raises(UserError, match=r"drifted apart.*critic\.0\.weight differs"):
        check_weights(gan)
    with (
        mock.patch("wgan.parallel.devices.cpu_name", lambda: ["Xeon", "EPYC"][context.rank]),
        pytest.raises(UserError, match=r"hardware differs.*0 has Xeon.*rank 1 has EPYC"),
    ):
        check_weights(gan)
    return context.gather((*skipped, torch.equal(weight, before)))


def test_ranks_skip_an_fp16_step_together_and_notice_drift():
    setup = probed("parallel=ddp", "precision=fp16")
    assert in_workers(2, overflow_on_one_rank_then_drift, setup) == [(True, 32.0, False)] * 2


@pytest.mark.slow
def test_the_readmes_picture_shows_the_mistake_and_the_cure():
    plot = Path("plot.png")
    words = ["train.iterations=4", "data.download=false"]
    script_on_1, script_on_3, on_1, on_3 = usual_mistake.main(words, plot)
    assert script_on_3 != pytest.approx(script_on_1, rel=0.01)
    assert on_3 == pytest.approx(on_1, rel=1e-3) and plot.stat().st_size
