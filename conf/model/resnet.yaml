latent_size: 128
pixel_range: [-1, 1]
generator:
  _target_: wgan.networks.ResNetGenerator
  norm: batch
  filters: 128
critic:
  _target_: wgan.networks.ResNetCritic
  norm: none
  filters: 128
