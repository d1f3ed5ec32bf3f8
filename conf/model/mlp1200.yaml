# The paper's model for MNIST.
_target_: imle.models.MLP
latent_dim: 100
width: 1200
depth: 2  # hidden layers
images_only: true  # it ends in a sigmoid
recipe:
  imle:
    # A larger pool and more passes over each matching trade Parzen score for recall.
    estimator: {pool_size: 80000, matched: 4096, steps: 72, int8_pool: true}
    optimizer: {lr: 2e-3}
    trainer: {max_epochs: 52, max_time: "00:00:04:10"}  # whichever comes first
  mmd:
    estimator: {batch_size: 1000}
