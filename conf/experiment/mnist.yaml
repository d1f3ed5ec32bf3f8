# @package _global_
# The paper's MNIST experiment, in five minutes on two cores. Its settings are the model's recipe.
defaults:
  - override /data: mnist
  - override /model: mlp1200
