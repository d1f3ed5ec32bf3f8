# @package _global_
# IMLE in a learned code space: twenty minutes on two cores. It downloads ResNet-18, unless distance=euclidean.
defaults:
  - override /data: cifar10
  - override /model: residual
  - override /codes: learned
  - override /distance: perceptual
model:
  latent_dim: 256
  width: 96
codes:
  share: 0.85
  noise: 0.1
  cells: 40
  latent_dim: 32
  width: 384
validations: 5
trainer:
  max_epochs: null
  max_time: "00:00:18:30"
recipe:
  imle:
    estimator:
      pool_size: 8192
      matched: 4096
      steps: 16
      batch_size: 256
