_target_: imle.stats.MMDEstimator
kernel: gaussian  # laplace, cauchy
bandwidth: null  # γ in the data's units, or a list of them; the median distance by default
free_mass: null  # whether the share of outliers is fitted too; by default unless a bandwidth is given
dependent: ${intervals.dependent}
