# @package _global_
# scikit-learn's 8x8 digits, which need no download.
defaults:
  - override /kind: images
  - override /model: mlp

data:
  _target_: imle.data.digits
