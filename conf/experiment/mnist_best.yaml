# @package _global_
# IMLE in a learned code space: eight minutes on two cores. It suits any small grey images.
defaults:
  - override /data: mnist
  - override /model: residual
  - override /codes: learned
model:
  latent_dim: 48
  width: 64
codes:
  share: 0.75
  spread: 1.15
validations: 5
trainer:
  max_epochs: null
  max_time: "00:00:07:00"
recipe:
  imle:
    estimator:
      pool_size: 20000
      matched: 4096
      steps: 24
      batch_size: 256
