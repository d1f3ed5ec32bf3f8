# Parameters: weights, loc and scale; in several columns, weights, loc and cov.
_target_: imle.models.GaussianMixture
components: 2
fixed: {}  # hold one with +model.fixed.NAME=VALUE
