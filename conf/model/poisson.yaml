# Parameters: rate.
_target_: imle.models.Poisson
fixed: {}  # hold one with +model.fixed.NAME=VALUE
