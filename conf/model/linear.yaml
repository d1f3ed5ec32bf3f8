# Linear regression of data.target on the other columns. With a target, so are poisson, negative_binomial,
# gamma, beta and binomial.
_target_: imle.models.Linear
fixed: {}  # hold the scale with +model.fixed.scale=VALUE
