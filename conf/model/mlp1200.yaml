# The paper's model for MNIST.
_target_: imle.models.MLP
latent_dim: 100
width: 1200
depth: 2  # hidden layers
images_only: true  # it ends in a sigmoid
