latent_size: 16
generator:
  _target_: wgan.networks.Generator
  norm: group
  filters: 16
  units: 256
critic:
  _target_: wgan.networks.Critic
  norm: none
  filters: 16
  units: 128
