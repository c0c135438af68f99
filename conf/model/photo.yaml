latent_size: 64
pixel_range: [-1, 1]
generator:
  _target_: wgan.networks.PhotoGenerator
  norm: group
  filters: 32
critic:
  _target_: wgan.networks.PhotoCritic
  norm: none
  filters: 32
  units: 256
