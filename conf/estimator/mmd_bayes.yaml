# For a family: the posterior π(θ)·exp(-η·MMD²), by a Gaussian variational fit.
_target_: imle.stats.MMDBayes
prior: {}  # from torch.distributions: '+estimator.prior.loc=[Normal,0,10]'; vague by default
eta: null  # η; by default the posterior is as wide as the MMD estimator's errors
draws: 4000
kernel: gaussian  # laplace, cauchy
bandwidth: null  # γ in the data's units; the median distance by default
free_mass: null  # whether the share of outliers is fitted too
# For a simulator or a black box:
lags: 0  # the rows are one series, and each is compared together with so many before it
replicates: false  # with lags: each row is a series of its own
summaries: null  # a dotted name of a function of the rows
simulations: null  # of a black box; 600 by default, and more for over four parameters
n_jobs: null  # processes that simulate
