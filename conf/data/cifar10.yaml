# @package _global_
# CIFAR-10 (Krizhevsky, Nair and Hinton).
defaults:
  - override /kind: images
  - override /model: conv_small

data:
  _target_: imle.data.cifar10
  root: null  # $IMLE_DATA, else the cache folder
  mirrors: null  # addresses to download from, instead of the usual ones
