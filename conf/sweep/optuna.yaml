# @package _global_
# A search for the lowest Fréchet distance. Needs the optuna extra.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    direction: minimize
    n_trials: 20
    n_jobs: 1
    sampler:
      seed: 0
    params:
      train.lr: tag(log, interval(5e-4, 1e-2))
      loss.penalty_weight: tag(log, interval(0.05, 10))
      model.latent_size: choice(8, 12, 16, 32)
