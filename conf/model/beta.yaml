# Parameters: alpha and beta.
_target_: imle.models.Beta
fixed: {}  # hold one with +model.fixed.NAME=VALUE
