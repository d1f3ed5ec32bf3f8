# @package _global_
defaults:
  - mmd_mnist
