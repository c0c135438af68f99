"""Both networks of a run: built from its seed, tried once, and refused if they cannot train."""

import random

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from wgan.config import Config
from wgan.data import DataInfo
from wgan.draws import Stream, rng
from wgan.errors import UserError
from wgan.networks.build import SHIPPED, build_network, keywords_for, unused_keys
from wgan.networks.pair import FP16_INNER_SCALE, Pair
from wgan.networks.penalty_path import obstacle
from wgan.networks.trial import try_out

ROLES = ("generator", "critic")


def prepare_networks(config: Config, data: DataInfo) -> tuple[Pair, list[str]]:
    """The networks, in float32 on the CPU, and what the user should know about them."""
    if config.model.conditional and len(data.classes) < 2:
        raise UserError(
            "model.conditional=true needs two classes or more: "
            "put every image in a subfolder of data.root that is named for its class."
        )
    seed = int(rng(config.seed, Stream.WEIGHTS).integers(2**32))
    for set_seed in (torch.manual_seed, np.random.seed, random.seed):
        set_seed(seed)
    generator, critic = (build_network(role, config.model, data) for role in ROLES)
    _refuse_batch_norm(config, generator, critic)
    notes: list[str] = []
    if has_own_network(config):
        if config.loss.name == "gp":  # the fused attention kernels have no second derivative
            torch.backends.cuda.enable_flash_sdp(False)
            torch.backends.cuda.enable_mem_efficient_sdp(False)
            torch.backends.cuda.enable_cudnn_sdp(False)
        notes += try_out(config, data, generator, critic)
    for role in ROLES:
        if (target := getattr(config.model, role)["_target_"]) not in SHIPPED:
            notes.append(f"The {role} is {target} with {keywords_for(role, config.model, data)}")
        if keys := unused_keys(role, config.model):
            notes.append(f"Not passed on, since the {role} has no such keyword: {', '.join(keys)}")

    reason = obstacle(critic) if config.loss.tuned else "loss.tuned is false"
    if config.loss.name == "gp":
        notes.append(f"Penalty path: plain, since {reason}" if reason else "Penalty path: tuned")
    # Only for layers that we know: a `view` in somebody's forward fails on channels-last.
    if obstacle(critic) is None:
        critic.to(memory_format=torch.channels_last)
    if config.model.generator["_target_"] in SHIPPED:
        generator.to(memory_format=torch.channels_last)
    inner_scale = FP16_INNER_SCALE if config.precision == "fp16" else 1.0
    return Pair(generator, critic, config.model.pixel_range, reason is None, inner_scale), notes


def has_own_network(config: Config) -> bool:
    """The shipped ones have tests, so a run need not spend time and memory on trying them."""
    return any(getattr(config.model, role)["_target_"] not in SHIPPED for role in ROLES)


def batch_norms(network: nn.Module) -> list[str]:
    """The layers that normalise by the batch's statistics. Frozen ones do not."""
    return [
        name
        for name, layer in network.named_modules()
        if isinstance(layer, _BatchNorm) and (layer.training or not layer.track_running_stats)
    ]


def _refuse_batch_norm(config: Config, generator: nn.Module, critic: nn.Module) -> None:
    for role, network in zip(ROLES, (generator, critic), strict=True):
        network.train()
        if not (layers := batch_norms(network)):
            continue
        found = f"the {role} has BatchNorm (layer {layers[0]})"
        way_out = f"Use a norm over each sample: model.{role}.norm=group, or nn.GroupNorm"
        if role == "critic" and config.loss.name == "gp":
            raise UserError(
                f"{found}, which makes each score depend on the other samples, while the penalty "
                f"is on each sample's own gradient. {way_out}."
            )
        if any(isinstance(layer, nn.SyncBatchNorm) for layer in network.modules()):
            raise UserError(
                f"the {role} has SyncBatchNorm, which works under ddp on GPUs only. Use plain "
                "BatchNorm: it gets the global batch's statistics in every mode."
            )
        if config.parallel.exact or config.parallel.micro_batch:
            key = "parallel.exact" if config.parallel.exact else "parallel.micro_batch"
            raise UserError(
                f"{found}, which needs the whole batch at once, but {key} runs it in "
                f"separate slices. {way_out}; or do without {key}."
            )
        if config.compile and config.parallel.name == "ddp":
            raise UserError(
                f"{found}, whose statistics a compiled step cannot share between workers. "
                f"{way_out}; or set compile=false."
            )
        if config.train.batch_size < 2:
            raise UserError(f"{found}, so train.batch_size must be at least 2.")
