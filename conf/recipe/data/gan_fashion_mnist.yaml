# @package _global_
defaults:
  - gan_mnist
