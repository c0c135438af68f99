# @package _global_
model:
  latent_size: 14
  generator:
    _target_: wgan.networks.DeepGenerator
    norm: group
    filters: 16
    units: 192
    modes: 32
  critic:
    _target_: wgan.networks.DeepCritic
    norm: none
    filters: 16
    units: 192
# What it was tuned with.
train:
  iterations: 3400
  settle: 0.0
  average_span: 0.2
loss:
  penalty_weight: 1.0
