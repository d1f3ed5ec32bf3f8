# @package _global_
# New images from the parts of about a hundred: five minutes on two cores. It downloads ResNet-18.
defaults:
  - override /data: folder
  - override /augmentation: crops
  - override /model: residual
  - override /tuning: features
refuse_copies: true
model:
  latent_dim: 32
  leaky: true
tuning:
  share: 0.94
  lr: 2e-3
  remembered: 1500
  batch_size: ${cpu_or_gpu:8,64}
trainer:
  max_epochs: null
  max_time: "00:00:03:50"
recipe:
  imle:  # a blurred start that covers the data. From a fresh model, tuning can lose variety
    estimator:
      pool_size: 256
      matched: 64
      steps: 8
      batch_size: 16
