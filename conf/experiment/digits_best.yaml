# @package _global_
# What `make run` runs: IMLE in a learned code space, in ten seconds.
defaults:
  - override /data: digits
  - override /codes: learned
model:
  latent_dim: 12
codes:
  share: 0.3
  noise: 0.2
  batch_size: 64
  latent_dim: 8
  width: 128
estimator:
  pool_size: 2048
  steps: 10
trainer:
  max_epochs: 80
