_target_: imle.MMD
kernel: gaussian  # laplace, cauchy
bandwidth: null  # γ in the data's units, or a list of them; from the median distance by default
# For families only:
free_mass: null  # whether the share of outliers is fitted too; by default for g_and_k
# For regressions only:
pairs: false  # θ̂, which also compares rows with close covariates, in place of θ̃
covariate_bandwidth: null  # of θ̂, in robust spreads of the columns
weigh_covariates: null  # whether leverage points count less; by default unless a bandwidth is given
fit_intercept: true
# For networks only:
steps: 20  # per epoch
batch_size: 500  # samples and examples per step
warmup_steps: 20
average: null  # the decay of a moving average of the weights
