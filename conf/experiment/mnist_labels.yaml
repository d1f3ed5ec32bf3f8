# @package _global_
# Given the class, in three minutes on two cores.
defaults:
  - mnist_best
  - override /condition: label
model:
  latent_dim: 32
codes:
  spread: 1.0
trainer:
  max_time: "00:00:03:00"
