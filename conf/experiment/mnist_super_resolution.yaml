# @package _global_
# From 7 x 7 pixels to 28 x 28, in three minutes on two cores.
defaults:
  - image_to_image
  - override /data: mnist
  - override /condition: low_resolution
trainer:
  max_time: "00:00:03:00"
