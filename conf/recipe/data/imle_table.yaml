# @package _global_
defaults:
  - imle_mixture
