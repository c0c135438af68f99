# @package _global_
defaults:
  - override /recipe: photos
  - override /model: photo

data:
  name: array
  size: 32
  channels: null
