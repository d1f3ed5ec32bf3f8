# @package _global_
# On a CPU these suit model.width=64, for about ten minutes.
estimator:
  pool_size: ${cpu_or_gpu:512,50000}
  matched: ${cpu_or_gpu:256,5120}
  steps: ${cpu_or_gpu:16,160}
  batch_size: ${cpu_or_gpu:16,64}
optimizer:
  lr: 1e-3
trainer:
  max_epochs: ${cpu_or_gpu:50,300}
  max_time: null
