name: lp
_target_: wgan.losses.LipschitzPenalty
