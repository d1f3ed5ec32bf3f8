# @package _global_
estimator:
  batch_size: 256
  penalty: 0.01
optimizer:
  lr: 1e-3
trainer:
  max_epochs: 30
