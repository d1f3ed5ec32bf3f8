# For a family: the posterior π(θ)·exp(-η·MMD²), by a Gaussian variational fit.
_target_: imle.stats.MMDBayes
prior: {}  # from torch.distributions: '+estimator.prior.loc=[Normal,0,10]'; vague by default
eta: null  # η; by default the posterior is as wide as the MMD estimator's errors
draws: 4000
kernel: gaussian  # laplace, cauchy
bandwidth: null  # γ in the data's units; the median distance by default
free_mass: null  # whether the share of outliers is fitted too
