# A small network for small images.
_target_: imle.models.MLP
latent_dim: 16
width: 256
depth: 2  # hidden layers
