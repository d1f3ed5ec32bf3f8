# Parameters: shape and scale.
_target_: imle.models.Weibull
fixed: {}  # hold one with +model.fixed.NAME=VALUE
