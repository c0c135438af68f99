latent_size: 14
generator:
  _target_: wgan.networks.DeepGenerator
  norm: group
  filters: 16
  units: 192
  modes: 32
critic:
  _target_: wgan.networks.DeepCritic
  norm: none
  filters: 16
  units: 192
