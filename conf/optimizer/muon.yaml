# Orthogonalised steps for the large layers, and Adam for the rest.
_target_: imle.training.muon.Muon
lr: 3e-3
betas: [0.5, 0.999]  # Adam's
