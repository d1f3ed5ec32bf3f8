# @package _global_
estimator:
  pool_size: ${cpu_or_gpu:4096,100000}
  matched: ${cpu_or_gpu:2048,10240}
  steps: ${cpu_or_gpu:8,80}
  batch_size: 256
  int8_pool: true
optimizer:
  lr: 3e-4  # wider layers need smaller steps
trainer:
  max_epochs: ${cpu_or_gpu:60,200}
  max_time: null
