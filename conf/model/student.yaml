# Parameters: loc, scale and df.
_target_: imle.models.Student
fixed: {}  # hold one with +model.fixed.NAME=VALUE
