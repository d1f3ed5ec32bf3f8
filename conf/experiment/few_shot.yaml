# @package _global_
# Reproduces about a hundred images, with blends between them. Few latent values leave little room for blur.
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
