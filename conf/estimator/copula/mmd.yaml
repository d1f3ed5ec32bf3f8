_target_: imle.stats.MMDCopula
kernel: gaussian  # laplace, cauchy
bandwidth: null  # γ on the normal scores; √(columns / 2) by default
draws: 200  # of the bootstrap
