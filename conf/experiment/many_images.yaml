# @package _global_
# The recipe of cifar10_best, for a folder of 1,000 images or more.
defaults:
  - cifar10_best
  - override /data: folder
model:
  latent_dim: 128
