# How the columns depend on each other, whatever their own distributions.
_target_: imle.models.Copula
family: gaussian  # for two columns also student, clayton, gumbel, frank or joe
rotation: 0  # degrees: 90, 180 or 270
fixed: {}  # hold one with +model.fixed.NAME=VALUE
