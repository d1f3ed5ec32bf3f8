# @package _global_
# Fashion-MNIST (Xiao, Rasul and Vollgraf).
defaults:
  - override /kind: images
  - override /model: mlp1200

data:
  _target_: imle.data.fashion_mnist
  root: null  # $IMLE_DATA, else the cache folder
  mirrors: null  # addresses to download from, instead of the usual ones
