name: gp
_target_: wgan.losses.GradientPenalty
