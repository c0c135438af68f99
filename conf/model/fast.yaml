latent_size: 12
generator:
  _target_: wgan.networks.Generator
  norm: group
  filters: 16
  units: 128
critic:
  _target_: wgan.networks.Critic
  norm: none
  filters: 16
  units: 128
