# @package _global_
estimator:
  pool_size: 150  # a large pool reaches every mode even from a smear; a small one must sit on them
  matched: 512
  steps: 4
optimizer:
  lr: 5e-3
trainer:
  max_epochs: 1500
