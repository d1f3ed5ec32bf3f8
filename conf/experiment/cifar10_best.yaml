# @package _global_
defaults:
  - override /data: cifar10
  - override /model: residual
  - override /codes: learned
model:
  latent_dim: 128
  width: 96
codes:
  share: 0.75
  latent_dim: 32
  width: 384
estimator:
  pool_size: 20000
  matched: 8192
  steps: 32
  batch_size: 256
optimizer:
  lr: 2e-3
trainer:
  max_epochs: null
  max_time: "00:00:18:30"
