latent_size: 128
generator:
  _target_: wgan.networks.PaperGenerator
  norm: none
critic:
  _target_: wgan.networks.PaperCritic
  norm: none
