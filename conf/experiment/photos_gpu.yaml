# @package _global_
# Wide residual networks for photographs. It needs a GPU with bfloat16.
defaults:
  - override /recipe: photos
  - override /model: resnet

precision: bf16
cuda:
  tf32: true  # for Muon's products
model:
  generator:
    filters: 256
  critic:
    filters: 256
train:
  iterations: 26000
  lr: 1.0e-3
  generator_lr_factor: 1.0
  weight_decay: 0.1
  decay: 0.8
  settle: 0.5
  average_span: 0.15
loss:
  penalty_weight: 0.5
log:
  every: 100
  sample_every: 1000
checkpoint:
  every: 2000
