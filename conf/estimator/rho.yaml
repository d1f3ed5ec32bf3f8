# For a family of one column: the ρ-estimator, on a grid.
_target_: imle.stats.RhoEstimator
grid: {}  # '+estimator.grid.loc=[1,2,3]'; around a robust fit by default
draws: 100  # of the bootstrap
