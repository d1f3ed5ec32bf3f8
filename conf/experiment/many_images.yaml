# @package _global_
defaults:
  - cifar10_best
