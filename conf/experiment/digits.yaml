# @package _global_
# The MNIST recipe, whose values are in config.yaml, on any data.
defaults:
  - override /recipe: null
  - override /model: sharp

train:
  augment: []  # also on cifar10, which has its own
