# @package _global_
# One trial at a time on each GPU, or else on each core. Needs the joblib extra.
defaults:
  - override /hydra/launcher: joblib

threads: 1
parallel:
  devices: free
hydra:
  mode: MULTIRUN
  launcher:
    n_jobs: ${wgan.slots:}
    batch_size: 1
