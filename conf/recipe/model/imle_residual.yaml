# @package _global_
defaults:
  - imle_conv_small

optimizer:
  lr: 2e-3
