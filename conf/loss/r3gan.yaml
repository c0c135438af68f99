name: r3gan
_target_: wgan.losses.R3GAN
penalty_weight: 1.0
