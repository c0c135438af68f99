from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.harness import config_of, subset
from wgan.core import sampler
from wgan.core.sampler import BatchSampler


def numbered(count, batch):
    """Draws from a set in which each image's pixels and label are its index."""
    index = np.arange(count)
    data = replace(subset(), images=index.astype(np.uint8).reshape(-1, 1, 1, 1), labels=index)
    config = config_of(
        f"train.batch_size={batch}", "train.critic_steps=2", "model.conditional=true"
    )
    return BatchSampler(config, data, torch.device("cpu"), torch.float32, seeded=False)


@pytest.mark.parametrize(("count", "batch"), [(30, 7), (12, 12), (3, 10), (1, 4)])
def test_each_epoch_shows_each_image_once_with_its_label(count, batch):
    source = numbered(count, batch)
    batches = [source.for_critic(i, step) for i in range(count) for step in range(2)]
    images, labels = (torch.cat([b[column].flatten() for b in batches]) for column in (0, 3))
    assert batches[0][0].dtype == torch.uint8 and torch.equal(images.long(), labels)
    assert all(sorted(epoch.tolist()) == list(range(count)) for epoch in images.split(count))


def test_the_generators_labels_are_those_of_its_real_images():
    batch = numbered(30, 7).for_generator(3)
    assert torch.equal(batch.images.flatten().long(), batch.labels)


@pytest.mark.parametrize("count", range(1, 8))
def test_shards_are_the_batch_in_even_parts(count):
    batch = numbered(30, 7).for_critic(0, 0)
    shards = [batch.shard(index, count) for index in range(count)]
    assert torch.equal(torch.cat([shard.eps for shard in shards]), batch.eps)
    assert {shard.size for shard in shards} <= {7 // count, -(-7 // count)}


def test_a_batch_depends_on_its_position_alone():
    walked = numbered(30, 7)
    in_order = [walked.for_critic(i, 1) for i in range(9)]
    torch.testing.assert_close(numbered(30, 7).for_critic(8, 1), in_order[8], rtol=0, atol=0)
    latents = [
        in_order[8][1],
        in_order[7][1],
        walked.for_critic(8, 0)[1],
        walked.for_generator(8).latents,
    ]
    assert len({float(z[0, 0]) for z in latents}) == 4


def test_a_set_that_does_not_fit_stays_on_the_host(monkeypatch):
    monkeypatch.setattr(sampler, "_fits", lambda *_: False)
    source = BatchSampler(config_of(), subset(), torch.device("meta"), torch.float32, seeded=False)
    real = source.for_critic(0, 0)[0]
    assert source.images.device.type == "cpu" and real.is_meta and real.shape == (10, 1, 28, 28)
