# Parameters: loc and scale; in several columns, loc and cov.
_target_: imle.models.Gaussian
fixed: {}  # hold one with +model.fixed.NAME=VALUE
