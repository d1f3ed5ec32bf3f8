# c²r²/(c² + r²), which gives up on large residuals (ROMS-IMLE).
_target_: imle.objectives.Loss
penalty: geman_mcclure
scale: 0.2  # c; for images, 1 is black to white
every_stage: false  # also compare the smaller outputs of model=residual
