# @package _global_
estimator:
  pool_size: 1000  # a small pool must put its samples on the modes, not between them
  matched: 1024
  steps: 8
optimizer:
  lr: 3e-3
trainer:
  max_epochs: 400
