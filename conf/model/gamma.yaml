# Parameters: shape and rate.
_target_: imle.models.Gamma
fixed: {}  # hold one with +model.fixed.NAME=VALUE
