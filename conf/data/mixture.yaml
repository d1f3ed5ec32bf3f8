# @package _global_
# Gaussians on a grid in the plane.
defaults:
  - override /kind: points
  - override /model: mlp

data:
  _target_: imle.data.gaussian_grid
  side: 5  # modes along each axis, 2 apart
  scale: 0.05  # standard deviation of each
  size: 10000  # training points
  rare_modes: 0
  rare_weight: 0.05  # of a rare mode, relative to a common one
