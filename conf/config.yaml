# The default recipe. `python train.py --help` explains every key.
defaults:
  - _self_
  - loss: null  # listed first so that any file can override it, but applied after the experiment
  - parallel: single
  - recipe: null  # `data` chooses it, and the groups below apply on top
  - model: sharp
  - data: mnist
  - experiment: null
  - sweep: null
  # The run writes train.log and .hydra/ itself, once it knows that the folder is its own.
  - override hydra/job_logging: none

seed: 0
device: auto
precision: fp32
threads: null
compile: auto
resume: null
init: null
init_generator: null
init_critic: null
trust: false

parallel:
  devices: null
  micro_batch: null
  exact: false
  timeout: 120

train:
  iterations: 2700
  batch_size: 256
  critic_steps: 1
  optimizer: muon
  lr: 4.0e-3
  generator_lr_factor: 0.3
  betas: [0.0, 0.99]
  weight_decay: 0.02
  decay: 0.8
  settle: 0.5
  average: 0.999
  average_span: 0.15
  augment: []

loss:
  name: gp  # for another loss with its own settings, choose it in the defaults list above
  _target_: null  # null: the class in loss/NAME.yaml
  penalty_weight: 2.0
  clip: null
  tuned: true

model:
  conditional: false
  pixel_range: [0, 1]

data:
  _target_: null
  root: null
  test_root: null
  download: true
  size: 28
  channels: 1
  range: null
  skip_corrupt: false

log:
  every: 20
  sample_every: 200
  evaluate_every: auto
  evaluate_samples: 10000
  feature_model: facebook/dinov2-small
  gradients: false

checkpoint:
  every: 400
  keep: 3

cuda:
  tf32: false
  autotune: false

hydra:
  output_subdir: null
  callbacks:
    wgan: {_target_: wgan.sweep.hooks.Hooks}
  hydra_logging:  # what Hydra and its plugins say, and not every library's chatter
    handlers: {console: {class: wgan.system.console.Handler}}
    root: {level: WARNING}
    loggers: {hydra: {level: INFO}, hydra_plugins: {level: INFO}}
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: outputs/sweep_${now:%Y-%m-%d_%H-%M-%S_%f}
