# @package _global_
defaults:
  - imle_mixture

# With a target: of two candidates under the absolute loss, each branch gets its right share.
estimator:
  candidates: 2
loss:
  penalty: ${if_set:${data.target},absolute,squared}
