# Parameters: scale and shape.
_target_: imle.models.Pareto
fixed: {}  # hold one with +model.fixed.NAME=VALUE
