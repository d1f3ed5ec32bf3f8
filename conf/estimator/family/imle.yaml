_target_: imle.stats.IMLEEstimator
pool_size: 10  # m
dependent: ${intervals.dependent}
