# @package _global_
# New images from the parts of about a hundred: five minutes on two cores. It downloads ResNet-18.
defaults:
  - override /data: folder
  - override /augmentation: crops
  - override /model: residual
  - override /estimator: features
refuse_copies: true
model:
  latent_dim: 32
trainer:
  max_epochs: null
  max_time: "00:00:04:20"
recipe:
  features:
    estimator:
      remembered: 1500
      batch_size: ${cpu_or_gpu:8,64}
    optimizer: {lr: 1.2e-3}
