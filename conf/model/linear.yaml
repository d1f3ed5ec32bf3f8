# Linear regression of data.target on the other columns. With a target, poisson and gamma are regressions too.
_target_: imle.models.Linear
fixed: {}  # hold the scale with +model.fixed.scale=VALUE
