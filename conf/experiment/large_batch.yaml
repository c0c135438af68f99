# @package _global_
# The default networks at batch 512, where several devices pay.
train:
  iterations: 2000
  batch_size: 512
  lr: 6.0e-3
  generator_lr_factor: 0.2
  weight_decay: 0.05
log:
  sample_every: 100
checkpoint:
  every: 200
