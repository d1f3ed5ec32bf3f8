# @package _global_
# The recipe of cifar10_best without its download, for a folder of 1,000 images or more.
defaults:
  - cifar10_best
  - override /data: folder
  - override /distance: euclidean
model:
  latent_dim: 128
