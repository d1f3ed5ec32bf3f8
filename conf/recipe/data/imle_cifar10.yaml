# @package _global_
# For the smaller MLPs. Larger models bring their own settings.
estimator:
  int8_pool: true
