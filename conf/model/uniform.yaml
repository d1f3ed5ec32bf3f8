# Parameters: low and high.
_target_: imle.models.Uniform
fixed: {}  # hold one with +model.fixed.NAME=VALUE
