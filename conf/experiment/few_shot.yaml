# @package _global_
defaults:
  - override /data: folder
  - override /model: residual
model:
  latent_dim: 32
  width: 96
estimator:
  pool_size: 512
  matched: 1000
  steps: 80
  batch_size: 8
optimizer:
  lr: 2e-3
trainer:
  max_epochs: null
  max_time: "00:00:14:00"
