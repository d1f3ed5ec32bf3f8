# @package _global_
optimizer:
  lr: 5e-3
trainer:
  max_epochs: 60
