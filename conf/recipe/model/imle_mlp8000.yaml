# @package _global_
optimizer:
  lr: 2e-4  # wider layers need smaller steps
