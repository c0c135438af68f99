# @package _global_
# What `model=photo` is trained with, in place of the values in config.yaml.
train:
  iterations: 3600
  batch_size: 64
  generator_lr_factor: 0.5
  augment: [color, shift]
loss:
  penalty_weight: 5.0
