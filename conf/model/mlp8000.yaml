# The paper's model for TFD.
_target_: imle.models.MLP
latent_dim: 100
width: 8000
depth: 2  # hidden layers
images_only: true  # it ends in a sigmoid
