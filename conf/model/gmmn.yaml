# The network of Li, Swersky and Zemel (2015) for MNIST.
_target_: imle.models.MLP
latent_dim: 10
width: [64, 256, 256, 1024]
depth: 4  # hidden layers
images_only: true  # it ends in a sigmoid
he_init: true  # with torch's smaller weights its first samples are all alike, and MMD never recovers the variety
recipe:
  mmd:
    estimator: {batch_size: 200}
    optimizer: {lr: 1e-3}
    trainer: {max_epochs: 500}
