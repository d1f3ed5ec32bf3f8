# Parameters: loc.
_target_: imle.models.Spike
fixed: {}  # hold one with +model.fixed.NAME=VALUE
