# A small network for points of a few columns.
_target_: imle.models.MLP
latent_dim: 2
width: 128
depth: 3  # hidden layers
