# @package _global_
estimator:
  pool_size: 50000
  matched: 5120
  steps: 40
  batch_size: 128
  int8_pool: true
optimizer:
  lr: 2e-3
trainer:
  max_epochs: null
  max_time: "00:00:04:10"
