# @package _global_
# The paper's TFD experiment, for a GPU.
defaults:
  - override /data: tfd
  - override /model: mlp8000

trainer:
  max_epochs: 200
recipe:
  imle:
    estimator:
      pool_size: 100000  # m ≥ n = 98,058
      matched: 10240
      steps: 80
