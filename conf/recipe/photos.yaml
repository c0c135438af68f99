# @package _global_
# What `model=photo` is trained with, in place of the values in config.yaml.
train:
  iterations: 4000
  batch_size: 64
  lr: 2.0e-3
  generator_lr_factor: 0.5
  augment: [flip, color, shift]
log:
  evaluate_every: 400
