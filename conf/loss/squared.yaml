# The paper's: the squared distance.
_target_: imle.objectives.Loss
penalty: squared
every_stage: false  # also compare the smaller outputs of model=residual
