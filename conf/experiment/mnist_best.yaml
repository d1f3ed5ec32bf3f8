# @package _global_
defaults:
  - override /data: mnist
  - override /model: residual
  - override /codes: learned

model:
  latent_dim: 32
  width: 64
estimator:
  pool_size: 50000
  matched: 8192
  steps: 64
  batch_size: 256
optimizer:
  lr: 2e-3
trainer:
  max_epochs: null
  max_time: "00:00:09:00"
