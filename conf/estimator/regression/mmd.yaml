_target_: imle.stats.MMDRegressor
kernel: gaussian  # laplace, cauchy
bandwidth: null  # γ in the response's units; from the residuals by default
free_mass: null  # whether the share of outliers is fitted too; by default unless a bandwidth is given
pairs: false  # θ̂, which also compares rows with close covariates, in place of θ̃: estimator="hat"
covariate_bandwidth: null  # of θ̂, in robust spreads of the columns
weigh_covariates: null  # whether leverage points count less; by default unless a bandwidth is given
fit_intercept: true
dependent: ${intervals.dependent}
