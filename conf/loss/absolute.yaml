# 2c|r| for each residual r.
_target_: imle.objectives.Loss
penalty: absolute
scale: 0.2  # c; for images, 1 is black to white
every_stage: false  # also compare the smaller outputs of model=residual
