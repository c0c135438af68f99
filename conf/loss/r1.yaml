name: r1
_target_: wgan.losses.R1
penalty_weight: 1.0
