_target_: imle.stats.MMDClassifier
pairs: false  # θ̂, which also compares rows with close covariates, in place of θ̃: estimator="hat"
covariate_bandwidth: null  # of θ̂, in robust spreads of the columns
weigh_covariates: true  # whether leverage points count less
fit_intercept: true
dependent: ${intervals.dependent}
