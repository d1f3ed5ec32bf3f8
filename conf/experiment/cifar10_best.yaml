# @package _global_
# IMLE in a learned code space, then feature matching: ten minutes on two cores. It downloads ResNet-18.
defaults:
  - override /data: cifar10
  - override /augmentation: flips
  - override /model: residual
  - override /codes: learned
  - override /distance: perceptual
  - override /tuning: features
model:
  latent_dim: 192
  width: 96
  leaky: true
codes:
  share: 0.85
  noise: 0.1
  lr: 3e-3
  cells: 60
  latent_dim: 32
  width: 384
tuning:
  share: 0.5
  remembered: 4000
  places: 3.0
validations: 3
trainer:
  max_epochs: null
  max_time: "00:00:09:00"
recipe:
  imle:
    estimator:
      pool_size: 8192
      matched: 4096
      steps: 16
      batch_size: 256
