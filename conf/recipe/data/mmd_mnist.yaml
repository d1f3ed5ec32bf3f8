# @package _global_
estimator:
  batch_size: 1000
optimizer:
  lr: 3e-3
trainer:
  max_epochs: 70
