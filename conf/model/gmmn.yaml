# The network of Li, Swersky and Zemel (2015) for MNIST.
_target_: imle.models.MLP
latent_dim: 10
width: [64, 256, 256, 1024]
depth: 4  # hidden layers
images_only: true  # it ends in a sigmoid
recipe:
  mmd:
    estimator: {batch_size: 1000}
