# @package _global_
# The recipe of cifar10_best, for a folder of 1,000 images or more: twenty minutes on two cores.
defaults:
  - cifar10_best
  - override /data: folder
refuse_copies: true
model:
  latent_dim: 128
validations: 8
trainer:
  max_time: "00:00:18:30"
