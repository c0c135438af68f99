# @package _global_
# What `model=photo` is trained with, in place of the values in config.yaml.
train:
  iterations: 3600
  batch_size: 64
  lr: 2.0e-3
  generator_lr_factor: 0.5
  weight_decay: 0.3
  decay: 0.2
  settle: 0.0
  average_span: 0.1
  augment: [color, shift]
loss:
  penalty_weight: 1.0
