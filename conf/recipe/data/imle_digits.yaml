# @package _global_
estimator:
  pool_size: 8192
  matched: 1197
  steps: 10
optimizer:
  lr: 3e-3
trainer:
  max_epochs: 40  # much longer, and it starts to copy its 1,197 examples
