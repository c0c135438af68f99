# @package _global_
defaults:
  - override /recipe: photos
  - override /model: photo

data:
  name: folder
  size: 32
  channels: null
