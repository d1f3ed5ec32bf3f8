# RS-IMLE: samples that are already near an example are dropped.
_target_: imle.Rejection
radius: 0.5  # ε, in median distances from an example to the nearest other one
