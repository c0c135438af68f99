# @package _global_
# The recipe for all data but MNIST and Fashion-MNIST.
defaults:
  - override /recipe: photos
  - override /model: photo
