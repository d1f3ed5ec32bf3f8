# Parameters: rate.
_target_: imle.models.Exponential
fixed: {}  # hold one with +model.fixed.NAME=VALUE
