# For a family: an MMD fit for each draw of random weights on the rows.
_target_: imle.stats.MMDPosteriorBootstrap
draws: 500
kernel: gaussian  # laplace, cauchy
bandwidth: null  # γ in the data's units; the median distance by default
free_mass: null  # whether the share of outliers is fitted too
# For a simulator or a black box:
lags: 0  # the rows are one series, and each is compared together with so many before it
replicates: false  # with lags: each row is a series of its own
summaries: null  # a dotted name of a function of the rows
simulations: null  # of a black box; 600 by default, and more for over four parameters
n_jobs: null  # processes that simulate
