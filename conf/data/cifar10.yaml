# @package _global_
defaults:
  - override /recipe: photos
  - override /model: photo

data:
  name: cifar10
  size: 32
  channels: 3
train:
  augment: [flip, color, shift]
