# Parameters: mean and shape.
_target_: imle.models.NegativeBinomial
fixed: {}  # hold one with +model.fixed.NAME=VALUE
