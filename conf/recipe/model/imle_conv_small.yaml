# @package _global_
estimator:
  pool_size: ${cpu_or_gpu:8192,100000}
  matched: ${cpu_or_gpu:2048,10240}
  steps: ${cpu_or_gpu:32,160}
  batch_size: 64
optimizer:
  lr: 3e-3
trainer:
  max_epochs: ${cpu_or_gpu:40,200}
  max_time: null
