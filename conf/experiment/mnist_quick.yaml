# @package _global_
# The shortest way to the paper's Parzen score: small pools learn sooner, and end blurrier.
defaults:
  - override /data: mnist
  - override /model: mlp1200

validations: 1
trainer:
  max_epochs: 28
  max_time: null
recipe:
  imle:
    estimator:
      pool_size: 2048
      matched: 1024
      steps: 8
      batch_size: 128
      warmup_steps: 4
    optimizer:
      lr: 5e-3
