# @package _global_
# For an image as the condition: condition=low_resolution, or data.conditions.
defaults:
  - override /data: folder
  - override /model: residual
model:
  latent_dim: 16
  width: 64
trainer:
  max_epochs: null
  max_time: "00:00:10:00"
recipe:
  imle:
    estimator:
      candidates: 8
      matched: 256
      steps: 16
      batch_size: 16
  mmd:
    estimator: {steps: 16, batch_size: 16}
