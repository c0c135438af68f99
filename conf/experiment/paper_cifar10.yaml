# @package _global_
# The residual CIFAR-10 recipe of Gulrajani et al. (2017). It is for GPUs.
defaults:
  - override /data: cifar10
  - override /model: resnet

train:
  iterations: 100000
  batch_size: 64
  critic_steps: 5
  optimizer: adam
  lr: 2.0e-4
  generator_lr_factor: 1.0
  betas: [0.0, 0.9]
  weight_decay: 0.0
  decay: 1.0
  settle: 0.0
  average: 0.0
  augment: []
loss:
  penalty_weight: 10.0
log:
  sample_every: 1000
checkpoint:
  every: 2000
