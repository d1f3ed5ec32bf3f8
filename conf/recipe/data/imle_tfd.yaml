# @package _global_
defaults:
  - imle_cifar10
