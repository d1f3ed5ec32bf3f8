# Parameters: mu and sigma, of the logarithm.
_target_: imle.models.Lognormal
fixed: {}  # hold one with +model.fixed.NAME=VALUE
