# @package _global_
model:
  latent_size: 14
  generator:
    _target_: wgan.networks.Generator
    norm: group
    filters: 16
    units: 128
    modes: 32
  critic:
    _target_: wgan.networks.Critic
    norm: none
    filters: 16
    units: 128
# What it was tuned with.
train:
  iterations: 2400
  generator_lr_factor: 1.0
  settle: 0.0
  average: 0.998
  average_span: 0.1
loss:
  penalty_weight: 3.0
