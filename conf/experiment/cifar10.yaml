# @package _global_
# The paper's CIFAR-10 experiment, for a GPU.
defaults:
  - override /data: cifar10
  - override /model: conv20

trainer:
  max_epochs: 300
recipe:
  imle:
    estimator:
      pool_size: 50000  # m ≥ n = 45,000
      matched: 5120
      steps: 160
      batch_size: 64
