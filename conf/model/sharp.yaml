latent_size: 14
generator:
  _target_: wgan.networks.SharpGenerator
  norm: group
  filters: 16
  units: 256
  modes: 32
critic:
  _target_: wgan.networks.WideCritic
  norm: none
  filters: 32
  units: 256
