# For a family: an MMD fit for each draw of random weights on the rows.
_target_: imle.stats.MMDPosteriorBootstrap
draws: 500
kernel: gaussian  # laplace, cauchy
bandwidth: null  # γ in the data's units; the median distance by default
free_mass: null  # whether the share of outliers is fitted too
