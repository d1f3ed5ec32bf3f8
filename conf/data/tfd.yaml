# @package _global_
# The Toronto Face Database, from your own copy.
defaults:
  - override /kind: images
  - override /model: mlp8000

data:
  _target_: imle.data.tfd
  root: null  # $IMLE_DATA, else the cache folder
  path: null  # the .mat file, if it is elsewhere
