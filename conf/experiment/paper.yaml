# @package _global_
# The MNIST recipe of Gulrajani et al. (2017).
defaults:
  - override /model: paper

train:
  iterations: 200000
  batch_size: 50
  critic_steps: 5
  optimizer: adam
  lr: 1.0e-4
  generator_lr_factor: 1.0
  betas: [0.5, 0.9]
  weight_decay: 0.0
  decay: 0.0
  average: 0.0
  augment: []
loss:
  penalty_weight: 10.0
