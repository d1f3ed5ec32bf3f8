# For a family of one column: the least Kolmogorov-Smirnov distance.
_target_: imle.stats.KSEstimator
draws: 100  # of the bootstrap
