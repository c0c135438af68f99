latent_size: 14
generator:
  _target_: wgan.networks.Generator
  norm: group
  filters: 16
  units: 128
  modes: 32
critic:
  _target_: wgan.networks.Critic
  norm: none
  filters: 16
  units: 128
