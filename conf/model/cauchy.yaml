# Parameters: loc and scale.
_target_: imle.models.Cauchy
fixed: {}  # hold one with +model.fixed.NAME=VALUE
