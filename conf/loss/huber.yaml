# Pseudo-Huber: r² for small residuals, and 2c|r| for large ones.
_target_: imle.objectives.Loss
penalty: huber
scale: 0.2  # c; for images, 1 is black to white
every_stage: false  # also compare the smaller outputs of model=residual
