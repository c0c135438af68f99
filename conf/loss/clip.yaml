# @package _global_
# The original WGAN (Arjovsky et al., 2017): weight clipping and RMSprop.
loss:
  name: clip
  clip: 0.01
train:
  optimizer: rmsprop
  lr: 5.0e-4
  critic_steps: 5
