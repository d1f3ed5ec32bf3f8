# Parameters: a, b, g and k.
_target_: imle.models.GAndK
fixed: {}  # hold one with +model.fixed.NAME=VALUE
