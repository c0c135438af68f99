# @package _global_
# Every part of a run, in seconds.
train:
  iterations: 40
  batch_size: 64
  generator_lr_factor: 1.0
log:
  every: 10
  sample_every: 20
  evaluate_samples: 200
checkpoint:
  every: 20
