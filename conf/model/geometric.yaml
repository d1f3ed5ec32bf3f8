# Parameters: p, for counts of failures from 0.
_target_: imle.models.Geometric
fixed: {}  # hold one with +model.fixed.NAME=VALUE
