# @package _global_
# Enlarges small images four times: five minutes on two cores. It downloads ResNet-18.
defaults:
  - image_to_image
  - override /condition: low_resolution
  - override /tuning: features
model:
  latent_dim: 64
  enlarges: true
tuning:
  share: 0.7
  batch_size: ${cpu_or_gpu:8,64}
trainer:
  max_time: "00:00:05:00"
