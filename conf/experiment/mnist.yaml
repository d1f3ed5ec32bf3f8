# @package _global_
# The paper's MNIST experiment, in five minutes on two cores. Its settings are in recipe/data/imle_mnist.yaml.
defaults:
  - override /data: mnist
  - override /model: mlp1200
