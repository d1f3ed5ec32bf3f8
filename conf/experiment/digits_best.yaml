# @package _global_
# What `make run` runs: IMLE in a learned code space, in ten seconds.
defaults:
  - override /data: digits
  - override /codes: learned
model:
  latent_dim: 20
codes:
  share: 0.5
  noise: 0.1
  batch_size: 64
  latent_dim: 8
  width: 128
  cells: 1  # with more, or with longer training, it starts to copy its 1,197 examples
  spread: 1.05
trainer:
  max_epochs: 40
recipe:
  imle:
    estimator:
      pool_size: 2048
      steps: 10
