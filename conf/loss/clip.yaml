# @package _global_
# The original WGAN (Arjovsky et al., 2017): weight clipping and RMSprop.
loss:
  name: clip
  _target_: wgan.losses.WeightClipping
  clip: 0.01
train:
  optimizer: rmsprop
  lr: 5.0e-4
  generator_lr_factor: 1.0
  settle: 0.0
  critic_steps: 5
