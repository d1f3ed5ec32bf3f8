# @package _global_
# IMLE in a learned code space: two minutes on two cores. It suits any small grey images.
defaults:
  - override /data: mnist
  - override /model: residual
  - override /codes: learned
model:
  latent_dim: 32
  width: 64
codes:
  share: 0.55
  noise: 0.1
  encoder_width: 16
  lr: 4e-3
  width: 192
  cells: 390
  spread: 1.16
  contrast: 1.12
validations: 2
trainer:
  max_epochs: null
  max_time: "00:00:01:45"
recipe:
  imle:
    estimator:
      pool_size: 10000
      matched: 2560
      steps: 10
      batch_size: 256
    optimizer: {lr: 6e-3}
