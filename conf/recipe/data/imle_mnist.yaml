# @package _global_
# A larger pool and more passes over each matching trade Parzen score for recall.
estimator:
  pool_size: 80000
  matched: 4096
  steps: 72
  batch_size: 128
  int8_pool: true
optimizer:
  lr: 2e-3
trainer:
  max_epochs: 52
  max_time: "00:00:04:10"  # whichever comes first
