# @package _global_
# For about a hundred images. With few latent values and a small pool, little room is left between them for blur.
defaults:
  - override /data: folder
  - override /model: residual
model:
  latent_dim: 4
  width: 96
  sphere: true
trainer:
  max_epochs: null
  max_time: "00:00:10:00"
recipe:
  imle:
    estimator:
      pool_size: 96
      matched: 192
      steps: 24
      batch_size: 8
      strays: true
